"""Tables beside images, in the forms that public data sets come in."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from edm_train import InputError
from edm_train.config.formats import rules_of
from edm_train.config.reading import ReadOptions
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
    write,
)

IDS = {f"{index:04}": row for index, row in enumerate(ROWS)}
JSON_LINE = '{{"file_name": "{id}.png", "label": "{c}", "domain": "{d}"}}'


def by_id(folder):
    return {f"{folder}{name}.png": picture(*row) for name, row in IDS.items()}


def table(header, line, ids=IDS):
    rows = (line.format(id=name, d=d, c=c, n=n) for name, (d, c, n) in ids.items())
    return "\n".join([header, *rows] if header else rows)


def opened(path, **options):
    return open_catalog(path, ReadOptions(**options))


def test_camelyon_has_hospitals_as_domains_and_tumours_as_classes(tmp_path):
    lines, files = [",patient,node,x_coord,y_coord,tumor,slide,center,split"], {}
    for index, (center, x) in enumerate((center, x) for center in range(2) for x in range(4)):
        slide = f"patient_{center:03}_node_1"
        files[f"patches/{slide}/patch_{slide}_x_{x}_y_0.png"] = picture(center, x)
        lines.append(f"{index},{center},1,{x},0,{x % 2},7,{center},{int(x == 3)}")
    catalog = opened(write(tmp_path, files | {"metadata.csv": "\n".join(lines)}))
    assert contents(catalog)[:4] == [("0", str(x % 2), picture(0, x)) for x in (0, 2, 1, 3)]
    assert catalog.split.tolist() == ["train", "train", "train", "val"] * 2
    assert opened(tmp_path, domain_column="slide").domains == ("7",)


def test_a_table_outranks_the_folders_unless_told_otherwise(tmp_path):
    files = {f"{d}/patient{n[0]}/{name}.png": picture(d, c, n) for name, (d, c, n) in IDS.items()}
    rows = [f"{d}/patient{n[0]}/{name}.png,{c}" for name, (d, c, n) in IDS.items()]
    write(tmp_path, files | {"metadata.csv": "\n".join(["file_name,label", *rows])})
    assert contents(opened(tmp_path)) == expected()
    patients = ("patient0", "patient1", "patient2")
    assert opened(tmp_path, label_column="folder", domain_column="folder").classes == patients
    assert opened(tmp_path, rules=rules_of(1)).classes == patients


def test_a_table_that_agrees_with_the_folders_changes_nothing(tmp_path):
    rows = [f"{d}/{c}/{n},{CLASSES.index(c)},{d}" for d, c, n in ROWS]
    write(tmp_path, laid_out() | {"metadata.csv": "\n".join(["path,label,domain", *rows])})
    catalog = opened(tmp_path)
    assert (contents(catalog), catalog.layout, catalog.problems) == (expected(), "folders", ())


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("notes.csv", "camera,lens\na,b", "`path_column"),
        ("to-label.csv", "path,label\nart/cat/0.png,dog", "only 1 of the images"),
        ("old.csv", "path,label,domain\nx/y.png,dog,art", "None of the images"),
        ("labels.xls", "", "Save it as CSV"),
        ("metadata.jsonl", "{oops", "not JSON"),
        ("out.csv", table("path,label,confidence", "{d}/{c}/{n},cat,1"), "predictions"),
    ],
)
def test_a_table_that_is_not_used_is_named_with_the_reason(tmp_path, name, text, reason):
    catalog = opened(write(tmp_path, laid_out() | {name: text}))
    assert contents(catalog) == expected()
    assert mentions(catalog.problems, name, reason)


@pytest.mark.parametrize(
    "files",
    [
        by_id("train/") | {"train/metadata.jsonl": table("", JSON_LINE)},
        by_id("train_images/")
        | {"test_images/0000.png": picture("other"), "sample_submission.csv": "id,label\n0000,cat"}
        | {"train.csv": table("id,label,domain", "{id},{c},{d}")},
        by_id("images/")
        | {"a.csv": table("image_id;Class;Domain", "{id};{c};{d}").replace("\n00", "\n")},
        laid_out("{domain}/{label}{name}")
        | {
            f"{domain}/metadata.csv": "file_name,label\n"
            + "".join(f"{c}{n},{c}\n" for d, c, n in ROWS if d == domain)
            for domain in DOMAINS
        },
    ],
    ids=["json lines", "kaggle", "ids without their zeros", "a table for each domain"],
)
def test_usual_conventions(tmp_path, files):
    assert contents(opened(write(tmp_path, files))) == expected()


def test_tables_named_after_splits_are_one_data_set(tmp_path):
    files = by_id("")
    for split, names in (("train", "12"), ("id_val", "0")):
        ids = {name: row for name, row in IDS.items() if row[2][0] in names}
        files[f"{split}.csv"] = table("file,y,domain", "{id}.png,{c},{d}", ids)
    assert opened(write(tmp_path, files)).split.tolist() == ["val", "train", "train"] * 9


@pytest.mark.parametrize("one", ["1", "1.0", "True"])
def test_one_hot_labels(tmp_path, one):
    lines = [
        ",".join([name, *(one if c == column else "0" for column in CLASSES), d, "33"])
        for name, (d, c, _) in IDS.items()
    ]
    text = "\n".join([f"image,{','.join(CLASSES)},domain,age", *lines])
    assert contents(opened(write(tmp_path, by_id("") | {"a.csv": text}))) == expected()
    write(tmp_path, {"a.csv": text.replace(f"0000,{one},0", f"0000,{one},1")})
    with pytest.raises(InputError, match="one-hot columns as A,B,C"):
        opened(tmp_path)
    with pytest.raises(InputError, match=r"line 2.*One may be 1"):
        opened(tmp_path / "a.csv", label_column=",".join(CLASSES))


def test_columns_are_named_in_the_refusal_and_by_flags(tmp_path):
    write(tmp_path, by_id("x/") | {"a.csv": table("Scan,Finding,Site", "{id},{c},{d}")})
    for data in tmp_path, tmp_path / "a.csv":
        with pytest.raises(InputError, match=r"Scan, Finding, Site\. Give `path_column"):
            opened(data, label_column="finding")
        flags = {"label_column": "finding", "domain_column": "site"}
        for path in "scan", "x/{Scan}.png":
            assert contents(opened(data, path_column=path, **flags)) == expected()
        with pytest.raises(InputError, match="no column 'file' for `path_column`"):
            opened(data, path_column="file", **flags)


def test_labels_that_the_folders_lack_are_never_dropped_for_want_of_a_domain(tmp_path):
    files = laid_out("{domain}/{label}{name}") | {"a.csv": table("path,label", "{d}/{c}{n},{c}")}
    with pytest.raises(InputError, match="`domain_column"):
        opened(write(tmp_path, files))
    assert contents(opened(tmp_path, domain_column="folder")) == expected()
    assert len(opened(tmp_path, domain_column="none").domains) == 1


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    write(tmp_path, by_id("a/") | by_id("b/") | {"m.csv": table("id,label,domain", "{id},{c},{d}")})
    with pytest.raises(InputError, match=r"could be a/0000\.png or b/0000\.png"):
        opened(tmp_path / "m.csv")


def test_several_labels_for_one_image_are_refused(tmp_path):
    row = {"file_name": "0000.png", "labels": ["cat", "dog"], "domain": "art"}
    with pytest.raises(InputError, match="line 1, has several values"):
        opened(write(tmp_path, by_id("") | {"metadata.jsonl": json.dumps(row)}))


def test_parquet_with_other_column_names(tmp_path):
    domains, labels, names = zip(*ROWS, strict=True)
    images = [{"bytes": picture(*row), "path": row[2]} for row in ROWS]
    splits = ["id_val" if name[0] == "0" else "train" for name in names]
    columns = {"img": images, "writer": domains, "character": labels, "split": splits}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"img, writer, character, split\. Give `label_column"):
        opened(tmp_path)
    catalog = opened(tmp_path, label_column="character", domain_column="writer")
    assert (contents(catalog), catalog.problems) == (expected(), ())
    assert catalog.split.tolist() == ["val", "train", "train"] * 9


def test_parquet_shards_named_after_domains(tmp_path):
    for domain in DOMAINS:
        rows = [row for row in ROWS if row[0] == domain]
        columns = {"image": [picture(*row) for row in rows], "label": [row[1] for row in rows]}
        pq.write_table(pa.table(columns), tmp_path / f"{domain}-00000-of-00001.parquet")
    assert contents(opened(tmp_path, domain_column="folder")) == expected()


def test_parquet_that_only_names_its_images(tmp_path):
    domains, labels, _ = zip(*ROWS, strict=True)
    columns = {"file_name": [f"{name}.png" for name in IDS], "label": labels, "domain": domains}
    pq.write_table(pa.table(columns), write(tmp_path, by_id("")) / "metadata.parquet")
    assert contents(opened(tmp_path)) == expected()


@pytest.mark.parametrize(
    "path",
    [
        "C:\\Users\\me\\set\\images\\{id}.png",
        "Images\\{id}.PNG",
        "/data/upload/3/0a1b2c3d-{id}.png",
        "/data/local-files/?d=set/images/{id}.png",
    ],
)
def test_paths_from_windows_and_label_studio(tmp_path, path):
    text = table("choice,domain,id,image", "{c},{d},1," + path)
    write(tmp_path, by_id("images/") | {"export.csv": text})
    assert contents(opened(tmp_path)) == contents(opened(tmp_path / "export.csv")) == expected()


def test_a_namesake_does_not_stand_in_for_an_image_of_another_machine(tmp_path):
    text = "path,label,domain\nD:/set/a/cat/1.png,cat,a\nD:/set/b/cat/1.png,cat,b"
    catalog = opened(write(tmp_path, {"a/cat/1.png": picture(1), "m.csv": text}) / "m.csv")
    assert catalog.names == ["a/cat/1.png", "D:/set/b/cat/1.png"]


@pytest.mark.filterwarnings("ignore:.*is not Unicode")
def test_a_code_page_that_loses_files_stops_and_names_the_remedy(tmp_path):
    text = "path,label,domain\n1.png,x,a\nąžuolas.png,y,a".encode("cp1257")
    write(tmp_path, {"1.png": picture(1), "ąžuolas.png": picture(2), "m.csv": text})
    with pytest.raises(InputError, match="`encoding`"):
        opened(tmp_path / "m.csv")
    assert opened(tmp_path / "m.csv", encoding="cp1257").files.read(1) == picture(2)


def test_groups_come_from_a_column_or_from_folders(tmp_path):
    text = table("path,label,domain,Patient", "{d}/{c}/{n},{c},{d},p{n}").replace("p2.png", "NA")
    write(tmp_path / "a", laid_out() | {"metadata.csv": text})
    assert opened(tmp_path / "a").group is None
    for data in tmp_path / "a", tmp_path / "a/metadata.csv":
        assert opened(data, group_column="patient").group.tolist() == ["p0.png", "p1.png", ""] * 9
        with pytest.raises(InputError, match="no column 'slide'"):
            opened(data, group_column="slide")
    write(tmp_path / "b", laid_out("{domain}/{label}/p{split}/{name}"))
    catalog = opened(tmp_path / "b", group_column="folder")
    assert (contents(catalog), list(catalog.group)) == (
        expected(),
        ["pval", "ptrain", "ptrain"] * 9,
    )
    with pytest.raises(InputError, match="no table with the column patient"):
        opened(tmp_path / "b", group_column="patient")
