import re
import runpy
from pathlib import Path

import torch
from torchvision.models import resnet18

EXAMPLE = Path(__file__).parents[2] / "examples" / "judge_torchvision_model.py"


def test_the_example_judges_a_torchvision_model(write_stripes, tmp_path, capsys):
    data = write_stripes(tmp_path / "data", ("dawn", "dusk", "night"), images=3)
    torch.save(resnet18(num_classes=3).state_dict(), tmp_path / "weights.pt")
    runpy.run_path(str(EXAMPLE))["main"](data, "night", tmp_path / "weights.pt")
    printed = capsys.readouterr().out
    assert re.search(r"r is the energy distance to night: -?\d", printed)
    assert re.search(r"Forecast error on night: \d+\.\d%", printed)
