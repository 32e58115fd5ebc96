import random

import pytest

from edm_train import InputError
from edm_train.data.layouts.discover import open_catalog
from tests.edm_train.data.samples import (
    CLASSES,
    DOMAINS,
    ROWS,
    contents,
    expected,
    laid_out,
    mentions,
    picture,
    split_of,
    write,
    write_zip,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*is not Unicode")


def lists(name="splits/{domain}_{split}.txt", line="{domain}/{label}/{name} {number}", rows=ROWS):
    files = {}
    for domain, label, image in rows:
        values = {"domain": domain, "label": label, "name": image, "split": split_of(image)}
        path = name.format(**values)
        files[path] = (
            files.get(path, "") + line.format(**values, number=CLASSES.index(label)) + "\n"
        )
    return files


@pytest.mark.parametrize("seed", range(40))
def test_lists_give_the_same_rows_however_they_are_written(tmp_path, seed):
    rng = random.Random(seed)
    classes = rng.sample(["dog", "Alarm Clock", "t-shirt", "train", "café", "7", "a, b"], 3)
    domains = rng.sample(["Art", "Real World", "night_test", "photo"], 2)
    rows = [(d, c, f"{n} ({n}).png") for d in domains for c in classes for n in range(2)]
    first = rng.choice([0, 1])
    folder = rng.choice(["splits/", "image_list/", ""])
    val, ending = rng.choice([("val", ".txt"), ("crossval", "_kfold.txt")])
    files = laid_out(rng.choice(["", "images/"]) + "{domain}/{label}/{name}", rows)
    for domain in domains:
        spelled = rng.choice([domain, domain.replace(" ", "_"), domain.lower()])
        prefix = rng.choice(["", f"{spelled}/", f"./{spelled}/", f"/home/other/data/{spelled}/"])
        for split, word in [("train", "train"), ("val", val), (None, "test")]:
            lines = [
                f"{prefix}{c}/{n}".replace("/", rng.choice("/\\"))
                + rng.choice([" ", "\t", "  "])
                + f"{classes.index(c) + first}"
                + rng.choice(["", " "])
                for d, c, n in rows
                if d == domain and split in (None, split_of(n))
            ]
            rng.shuffle(lines)
            text = rng.choice(["\n", "\r\n", "\n\n"]).join(lines) + rng.choice(["", "\n"])
            encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
            files[f"{folder}{spelled}_{word}{ending}"] = text.encode(encoding)
    catalog = open_catalog(write_zip(tmp_path / "a.zip", files))
    assert sorted(contents(catalog)) == sorted(expected(rows))
    assert catalog.split.tolist() == ["val", "train"] * 6
    assert (catalog.problems, catalog.split_is_binding) == ((), False)


@pytest.mark.parametrize(
    "name", ["{split}.txt", "{domain}/{split}.txt", "txt/{domain}_{split}.txt"]
)
def test_where_lists_may_lie(tmp_path, name):
    catalog = open_catalog(write(tmp_path, laid_out() | lists(name)))
    assert contents(catalog) == expected()
    assert catalog.split.tolist() == [split_of(name) for *_, name in ROWS]


def test_lists_decide_which_images_count(tmp_path):
    files = laid_out() | lists() | {"art/cat/unlisted.png": picture(1), "wild/1.png": picture(2)}
    del files["photo/dog/1.png"]
    catalog = open_catalog(write(tmp_path, files))
    assert catalog.counts() == {"art": 9, "photo": 8, "sketch": 9, "wild": 1}
    assert mentions(catalog.problems, "in no list", "art/cat/unlisted.png")
    assert mentions(catalog.problems, "not found", "photo/dog/1.png")


def test_images_converted_to_another_format_are_found(tmp_path):
    listed = {name: text.replace(".png", ".jpg") for name, text in lists().items()}
    catalog = open_catalog(write(tmp_path, laid_out() | listed))
    assert (contents(catalog), catalog.problems) == (expected(), ())
    assert catalog.split is not None


def test_a_second_folder_of_lists_is_used_when_named(tmp_path):
    mini = [row for row in ROWS if row[0] != "art" and row[1] != "dog"]
    write(tmp_path, laid_out() | lists() | lists("splits_mini/{domain}_{split}.txt", rows=mini))
    assert contents(open_catalog(tmp_path)) == expected()
    catalog = open_catalog(tmp_path / "splits_mini")
    assert contents(catalog) == expected(mini)
    assert contents(open_catalog(catalog.location)) == expected(mini)


def test_an_odd_number_and_a_leak_into_validation_are_reported(tmp_path):
    files = laid_out() | lists()
    files["splits/art_train.txt"] = files["splits/art_train.txt"].replace("1.png 0", "1.png 99")
    files["splits/photo_val.txt"] += "photo/dog/2.png 1\n"
    catalog = open_catalog(write(tmp_path, files))
    assert contents(catalog) == expected()
    assert mentions(catalog.problems, "unlike", "art/cat/1.png")
    assert mentions(catalog.problems, "photo_val.txt", "photo/dog/2.png")


@pytest.mark.parametrize("folder", ["{domain}/", "images/{domain}_"])
def test_without_class_folders_the_numbers_are_the_classes(tmp_path, folder):
    image = folder + "{label}{name}"
    files = laid_out(image) | lists(line=image + " {number}")
    catalog = open_catalog(write(tmp_path, files))
    assert contents(catalog) == [(d, str(CLASSES.index(c)), image) for d, c, image in expected()]
    assert catalog.domains == DOMAINS
    for name in ("splits/art_train.txt", "splits/art_val.txt"):
        write(
            tmp_path,
            {name: files[name].replace(" 2", " 3").replace(" 1", " 2").replace(" 0", " 1")},
        )
    with pytest.raises(InputError, match="from 0 in photo and from 1 in art"):
        open_catalog(tmp_path)


def test_numbers_are_not_guessed_for_one_domain_without_class_folders(tmp_path):
    wild = {"wild/1.png": picture(1), "splits/wild_test.txt": "wild/1.png 0"}
    catalog = open_catalog(write(tmp_path, laid_out() | lists() | wild))
    assert contents(catalog) == [*expected(), ("wild", None, picture(1))]
    assert mentions(catalog.problems, "unlabelled", "wild/1.png")


def test_a_malformed_line_is_named(tmp_path):
    files = laid_out() | lists()
    files["splits/art_val.txt"] += "art/cat/1.png\n"
    with pytest.raises(InputError, match=r"art_val\.txt, line 4"):
        open_catalog(write(tmp_path, files))


def test_a_text_that_only_has_a_lists_name_is_ignored(tmp_path):
    catalog = open_catalog(write(tmp_path, laid_out() | {"art.txt": "Collected in 2020\n"}))
    assert (contents(catalog), catalog.problems) == (expected(), ())
