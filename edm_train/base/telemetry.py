"""Nothing phones home: our users hold patients' images."""

import os

OPT_OUTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "WANDB_ERROR_REPORTING": "false",
}


def switch_off() -> None:
    """Some libraries report as soon as they are imported, so this must come before any of them."""
    os.environ.update(OPT_OUTS)
