"""How the distance r to the target changes as domains are added."""
