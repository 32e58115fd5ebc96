"""What is gained by training with the augmentation that `radius --curves all` recommends."""
