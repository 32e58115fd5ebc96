import numpy as np
import pytest
import torch
from PIL import Image

from edm_train.augment.basic import draw_boxes
from edm_train.augment.crops import ResidentImages, StreamedImages, host_crops
from edm_train.data.images.preprocessing import Preprocessing, unit_range
from edm_train.data.images.store import ImageStore
from edm_train.data.layouts.discover import open_catalog
from edm_train.training.batches import Batches
from edm_train.training.processes import Processes

CPU = torch.device("cpu")
ONE_GREY_LEVEL = 1.01 / 255


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ragged") / "domain" / "class"
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    shapes = (40, 40), (25, 90), (120, 31), (9, 12), (1, 1), (3, 200), (150, 170)
    for index, shape in enumerate(shapes):
        Image.fromarray(rng.integers(256, size=(*shape, 3), dtype=np.uint8)).save(
            folder / f"{index}.png"
        )
    return open_catalog(folder.parents[1])


@pytest.mark.parametrize("originals", [False, True])
def test_host_and_device_crops_match_pillow(ragged, originals, monkeypatch):
    monkeypatch.setattr("edm_train.augment.crops.UPLOAD_IMAGES", 4)
    store = ImageStore(ragged, Preprocessing(16), crop_originals=originals)
    rows = np.tile(np.arange(len(ragged)), 5)
    boxes = draw_boxes(store.shapes[rows], 0.3, np.random.default_rng(0))
    pillow = [
        Image.fromarray(store.picture(row)[top : top + height, left : left + width]).resize(
            (16, 16), Image.Resampling.BILINEAR
        )
        for row, (top, left, height, width) in zip(rows, boxes, strict=True)
    ]
    expected = unit_range(torch.from_numpy(np.stack(pillow)))
    resident = ResidentImages(store, np.arange(len(ragged))[::-1], True, CPU)
    streamed = StreamedImages(store, rows, True, CPU)
    streamed.batched = True
    for ours in (
        unit_range(host_crops(store, rows, boxes)),
        resident.images(rows, boxes),
        *(way.images(rows, boxes, way.stage(rows, boxes)) for way in (resident, streamed)),
    ):
        torch.testing.assert_close(ours, expected, rtol=0, atol=2 * ONE_GREY_LEVEL)


def test_one_large_original_alone_stays_on_the_host(ragged, monkeypatch):
    store, rows = ImageStore(ragged, Preprocessing(16), crop_originals=True), np.arange(len(ragged))
    resident = ResidentImages(store, rows, True, CPU)
    assert store.shapes[resident.slots < 0].tolist() == [[150, 170]]
    assert resident.window == 43
    gpu = torch.device("cuda")
    for free, some, fits in (10**9, rows, True), (10**4, rows, False), (10**9, rows[-1:], False):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device, free=free: (free, free))
        assert ResidentImages.fit(store, some, True, gpu) == fits


@pytest.mark.parametrize("basic_augment", [True, False])
def test_resident_and_streamed_batches_agree(learner_for, quick, basic_augment):
    streamed = learner_for(quick.replace(basic_augment=basic_augment)).batches
    resident = Batches(streamed.sources, streamed.config, Processes(), CPU, resident=True)
    # The host rounds its crops to bytes, which jitter and normalisation magnify.
    for step in range(4):
        difference = (resident.batch(step).images - streamed.batch(step).images).abs()
        assert difference.max() < 0.1 and difference.mean() < 0.01


@pytest.mark.parametrize(("chance", "least", "most"), [(0.25, 0.1, 0.3), (1, 0.6, 1)])
def test_trivial_augment_changes_that_share_of_the_same_images(
    learner_for, quick, chance, least, most
):
    plain, strong = learner_for(quick), learner_for(quick.replace(trivial_augment=chance))
    state = torch.get_rng_state()
    changed = [(strong.batch(n).images != plain.batch(n).images).any((1, 2, 3)) for n in range(20)]
    assert least < torch.cat(changed).float().mean() < most  # Some draws change nothing.
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("trivial_augment", [0, 1])
def test_processes_share_out_one_batch(learner_for, quick, trivial_augment):
    whole = learner_for(quick.replace(trivial_augment=trivial_augment)).batches
    slices = [Batches(whole.sources, whole.config, Processes(rank, 2), CPU) for rank in (0, 1)]
    for group, *shares in zip(*(b.batch(5).groups() for b in (whole, *slices)), strict=True):
        torch.testing.assert_close(torch.cat([share.images for share in shares]), group.images)
        assert torch.equal(torch.cat([share.labels for share in shares]), group.labels)


@pytest.mark.parametrize("augment", ["inter", "edm", "edm-wide", "jitter", "double"])
def test_runs_that_differ_in_augment_are_a_pair(learner_for, quick, augment):
    plain, augmented = learner_for(quick), learner_for(quick.replace(augment=augment))
    torch.testing.assert_close(*(run.method.state_dict() for run in (plain, augmented)))
    for step in range(2):
        real, union = plain.batch(step), augmented.batch(step)
        assert torch.equal(union.real.images, real.images)
        assert union.sizes == (4, 4, 4, 12)
        assert torch.equal(union.synthetic.labels, real.labels)
        assert union.synthetic.domains.tolist() == [3] * 12
        assert not torch.allclose(union.synthetic.images, real.images, atol=0.01)


def test_seeds_steps_and_draws_give_other_batches(learner_for, quick):
    first, second = learner_for(quick), learner_for(quick.replace(seed=1))
    batches = (
        first.batch(0),
        first.batch(1),
        first.batch(0, draw=1),
        first.batch(-1),
        second.batch(0),
    )
    assert len({batch.images.sum().item() for batch in batches}) == len(batches)
