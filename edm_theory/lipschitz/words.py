"""The Lipschitz constants as a table."""

from edm_theory.lipschitz.estimate import Lipschitz
from edm_train.tables import Table

MOST_DOMAINS = 8


def lipschitz_tables(result: Lipschitz) -> list[Table]:
    names = {
        "head_spectral_norm": "Head: spectral norm",
        "head_row_distance": "Head: largest distance between class rows",
        "loss_in_features": "Loss in the features (L)",
        "loss_in_weights": "Loss in the head's weights (G)",
        "loss_in_style": "Mean loss in the style, over EDM's styles",
        "network_log10": "Logits in the pixels: log10 of the layer product",
        "jacobian": "Logits in the pixels: Jacobian",
    }
    rows = [
        [name, f"{value:.4g}", result.kinds[key]]
        for key, name in names.items()
        if isinstance(value := getattr(result, key), float)
    ]
    jacobians = [*(result.jacobian or {}).items()]
    if len(jacobians) > MOST_DOMAINS:
        jacobians.sort(key=lambda item: -item[1].largest)
    for domain, norms in jacobians[:MOST_DOMAINS]:
        name = f"Jacobian on {norms.images} of {domain}: largest, median"
        rows.append([name, f"{norms.largest:.4g}, {norms.median:.4g}", result.kinds["jacobian"]])
    notes = [f"Left out, {names[key]}. {why}" for key, why in result.left_out.items()]
    if len(jacobians) > MOST_DOMAINS:
        notes.append(
            f"The steepest {MOST_DOMAINS} of {len(jacobians):,} domains; --json gives all."
        )
    heading = "Lipschitz constants, in Euclidean norm, for the loss 1 − p(true class)"
    return [Table(heading, ["Quantity", "Value", "Kind"], rows, notes)]
