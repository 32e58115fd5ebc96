import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from edm_train.data.images.preprocessing import Preprocessing


@pytest.mark.parametrize("shape", [(50, 50), (40, 61), (63, 40), (40, 66), (17, 90), (300, 201)])
@pytest.mark.parametrize(("keep_aspect", "resized"), [(True, 32), (False, (32, 32))])
def test_the_view_is_torchvisions(shape, keep_aspect, resized):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1"))
    expected = transforms.CenterCrop(28)(transforms.Resize(resized)(image))
    view = Preprocessing(28, 28 / 32, keep_aspect=keep_aspect).view(image)
    np.testing.assert_array_equal(view, expected)


def test_a_long_strip_is_cut_to_its_centre_first():
    strip = Image.new("RGB", (2_000_000, 1))
    strip.paste("white", (999_990, 0, 1_000_010, 1))
    view = Preprocessing(224, keep_aspect=True).view(strip)
    assert (view.shape, view.min()) == ((224, 224, 3), 255)
