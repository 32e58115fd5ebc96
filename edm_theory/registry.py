"""The estimates, in the report's order.

Each is a folder with its command in `__main__.py` and its `PARTS` of the report in `section.py`.
"""

ESTIMATES = {
    "forecast": "How well the model will do on the target, with a range",
    "distances": "The distance between every two domains",
    "radius": "How the distance r to the target changes as synthetic domains are added",
    "bound": "Theorem 1 term by term, and two certificates",
    "lipschitz": "Upper and lower bounds on the model's Lipschitz constants",
}
