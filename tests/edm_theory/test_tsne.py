import numpy as np


def test_tsne_draws_any_runs_and_an_unlabelled_target(edm_theory, run, npz, tmp_path):
    rng = np.random.default_rng(0)
    label = np.append(np.arange(40) % 2, [-1] * 20)
    features = rng.normal(size=(60, 4)) + 20 * label[:, None]
    file = npz(features=features, label=label, domain=np.repeat(["a", "b", "faded"], 20))
    flags = "--target", "faded", "--images", 60, "--out", tmp_path, "--json"
    found = edm_theory("tsne", "--ckpt", run, "--features", file, *flags)
    of_run, of_file = found["embeddings"].values()
    assert of_run["domains"][-1] == "faded" and len(of_run["classes"]) == 10
    points = np.transpose([of_file["x"], of_file["y"]])
    label = np.array(of_file["label"])
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert (label[nearest] == label).all() and set(label) == {-1, 0, 1}
    assert (tmp_path / "tsne.png").exists()
