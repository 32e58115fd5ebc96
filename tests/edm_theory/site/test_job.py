"""An `adapt` job and its server, without a browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

from edm_theory.api import certify, from_checkpoint
from edm_theory.cli.adapt import _open_privately
from edm_theory.site.job import Job
from edm_theory.site.job.teaching import advice
from edm_theory.site.sample.drawing import attempt_of
from edm_theory.site.sample.stored import stored_samples
from edm_theory.site.server import application
from edm_train import InputError, fit, load_checkpoint, predict
from edm_train.run.referral import certificates_of


def client_of(desk):
    desk.open()
    return TestClient(application(desk.job, "secret"), "http://127.0.0.1:1234")


def test_only_the_link_gets_in_and_only_to_this_jobs_images(desk):
    client = client_of(desk)
    image = f"/image/{desk.job.state()['next'][0]['id']}"
    for path in "/", "/state", image:
        assert client.get(f"{path}?token=secret").status_code == 200
        assert client.get(path).status_code == client.get(f"{path}?token=é").status_code == 403
    assert client.get("/page/secret/app.js").status_code == 200
    assert client.get("/page/other/app.js").status_code == 403
    assert client.get("/?token=secret", headers={"host": "other.invalid"}).status_code == 400
    elsewhere = {"origin": "http://127.0.0.1:1235"}
    assert client.post("/fix?token=secret", json={}, headers=elsewhere).status_code == 403
    for path in "/image/0", "/image/broken.png", "/download/job.json":
        assert client.get(f"{path}?token=secret").status_code == 409
    assert client.post("/answer?token=secret", json=[1]).status_code == 400
    assert desk.job.phase == "teach"


def test_no_answer_is_lost_or_counted_twice(desk, tmp_path):
    client = client_of(desk)
    one, two, _ = desk.job.state()["next"]

    def send(image, label):
        body = {"phase": "teach", "labels": {image["id"]: label}}
        return client.post("/answer?token=secret", json=body).status_code

    sent = [send(one, "checked"), send(one, "checked"), send(one, "down"), send(two, "fox")]
    assert sent == [200, 200, 409, 409]
    aside = desk.job.folder.rename(tmp_path / "aside")
    desk.job.folder.touch()  # Nothing can be written now.
    assert (send(two, "down"), desk.job.state()["count"]) == (409, 1)
    desk.job.folder.unlink()
    aside.rename(desk.job.folder)
    assert send(two, "cannot tell") == 200
    assert desk.labels("training.csv") == [(one["name"], "checked"), (two["name"], "cannot tell")]
    assert [desk.job.undo("teach", two["id"])["count"] for _ in range(2)] == [1, 1]
    assert desk.open()["count"] == 1


def test_without_teaching_the_model_itself_is_checked(desk):
    desk.open()
    assert desk.do("fix")["phase"] == "plan"
    copy, first = (load_checkpoint(run).path.read_bytes() for run in (desk.out, desk.run))
    assert copy == first
    for out in desk.out, desk.run:
        with pytest.raises(InputError, match="another `out`"):
            Job(desk.run, out, target="elsewhere")
    with pytest.raises(InputError, match=f"begun with {re.escape(str(desk.site))} as"):
        Job(desk.run, desk.out)


def test_a_bad_target_stops_the_command_before_it_prints_a_link(desk, refusal):
    assert "nowhere" in refusal(
        "adapt", "--ckpt", desk.run, "--target", "nowhere", "--out", desk.out
    )
    assert not desk.out.exists()


def test_the_link_opens_through_a_private_file_that_a_snap_can_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("webbrowser.open", lambda address: None)
    file = _open_privately("LINK")
    assert (file.parent, file.name[0], file.stat().st_mode & 0o077) == (tmp_path, "e", 0)
    assert "url=LINK" in file.read_text()


def test_plans_that_are_only_looked_at_store_nothing(desk):
    desk.open()
    desk.do("fix")
    assert "with no mistake" in " ".join(desk.do("plan", 0.8)["proposal"]["lines"])
    refusal = desk.do("plan", 0.99)["proposal"]["refusal"]
    assert "99%" in refusal and "% is likely to pass" in refusal and "`" not in refusal
    state = desk.do("begin", 0.99)
    assert (state["phase"], state["error"]) == ("plan", refusal)
    assert not stored_samples(desk.job.site.subject)


def test_a_check_says_when_to_stop_and_shows_nothing_of_the_latest_answers(desk):
    desk.open()
    goal = desk.check(0.8)["goal"]
    desk.answer(8)
    state = desk.answer(1, desk.wrong)
    assert "progress" not in state and state["goal"] == goal
    state = desk.answer(1)
    assert (state["progress"]["labels"], state["progress"]["right"], state["goal"]) == (5, 5, goal)
    slip = desk.job.review()["images"][8]
    assert slip["guess"] is None
    desk.do("correct", "check", slip["id"], desk.truth(slip["name"]))
    assert desk.answer(goal - 11)["progress"]["outcome"] == "needs_more_labels"
    assert desk.answer(1)["progress"]["verdict"] == "You can stop: 80% is certified."


@pytest.mark.parametrize("way", ["review", "undo", "edit", "edit while stopped"])
def test_a_late_correction_cannot_turn_a_mistake_into_a_success_but_teaches(desk, way):
    desk.open()
    desk.check(0.8)
    image = desk.answer(1, desk.wrong)["last"]
    assert desk.do("finish")["progress"]["right"] == 0
    name, slip, right = image["name"], image["label"], desk.truth(image["name"])
    if way == "review":
        desk.do("correct", "check", image["id"], right)
    elif way == "undo":
        desk.undo()
        desk.answer(1)
    else:
        file = desk.out / "labels/check.csv"
        file.write_text(file.read_text().replace(f",{slip}", f",{right}"))
        if way == "edit":
            desk.settle()
    state = desk.open()
    assert state["progress"]["right"] == 0 and name in state["late"]
    assert desk.labels("check.csv") == [(name, slip)]
    desk.answer(1)
    desk.do("teach_more")
    assert desk.labels("training.csv")[0] == (name, right)


def test_nobody_is_told_to_give_up_by_figures_that_lag(desk):
    desk.open()
    desk.check(0.8)
    desk.answer(4, desk.wrong)
    told = desk.answer(6)["progress"]
    assert told == desk.do("finish")["progress"]


def test_a_late_correction_can_be_undone(desk):
    desk.open()
    desk.check(0.8)
    image = desk.answer(1, desk.wrong)["last"]
    desk.do("finish")
    desk.do("correct", "check", image["id"], desk.truth(image["name"]))
    state = desk.undo()
    assert (state["last"], state["late"]) == (image, "")


@pytest.mark.parametrize("is_stopped", [False, True])
def test_answers_that_certify_counted_beside_the_page_are_sealed(desk, is_stopped):
    desk.open()
    desk.check(None)
    desk.answer(22)
    slip = desk.answer(1, desk.wrong)["last"]
    last = desk.answer(1)["last"]
    file = desk.out / "labels/check.csv"
    assert certify(from_checkpoint(desk.out, target=desk.site), file, accuracy=0.6).threshold == 0
    text = file.read_text()
    for image, label_of in (slip, desk.truth), (last, desk.wrong):
        name = image["name"]
        text = text.replace(f"{name},{image['label']}", f"{name},{label_of(name)}")
    file.write_text(text)
    state = desk.open() if is_stopped else desk.settle()
    assert state["progress"]["right"] == 22 and desk.promise() is None
    desk.require_agreement()


def test_further_labels_that_contradict_the_promise_withdraw_it_unasked(desk):
    desk.certified()
    desk.answer(30, desk.wrong)
    certificate = certificates_of(desk.out / "best.safetensors")["site"]
    assert (certificate.promise, certificate.withdrawal.reason) == (None, "contradicted")
    desk.require_agreement()


def test_a_check_that_the_page_gave_up_is_an_attempt_for_the_commands_too(desk):
    desk.open()
    desk.check(0.8)
    assert desk.answer(20, desk.wrong)["progress"]["outcome"] == "needs_teaching"
    certificate = certificates_of(desk.out / "best.safetensors")["site"]
    assert (attempt_of(certificate, 0.7), len(certificate.checks)) == (2, 1)
    desk.do("teach_more")
    for image in desk.job.review()["images"]:
        desk.job.correct("teach", image["id"], desk.truth(image["name"]))
    desk.do("fix")
    assert "1 earlier model" in desk.do("plan", 0.7)["proposal"]["lines"][-1]


def test_an_untaught_model_is_not_checked_where_its_guess_was_shown(desk):
    desk.open()
    shown = {image["id"] for image in desk.job.grid()["images"]}
    desk.check(None)
    asked = {desk.job.site.ids[row] for row in desk.job.stage.order}
    assert shown and asked and shown.isdisjoint(asked)


def test_another_accuracy_is_a_second_attempt_on_other_images(desk):
    desk.open()
    goal = desk.check(0.8)["goal"]
    desk.answer(5, desk.wrong)
    seen = dict(desk.labels("check.csv"))
    assert desk.do("check_again")["phase"] == "plan"
    assert desk.do("begin", 0.8)["goal"] > 1.5 * goal
    desk.answer(30)
    assert not seen.keys() & dict(desk.labels("check.csv")).keys()
    assert dict(desk.labels("training.csv")) == seen


@pytest.mark.parametrize("undone", [0, 9])
def test_a_fresh_check_leaves_out_what_the_last_one_passed_over(desk, monkeypatch, undone):
    """Or it would hold too many of the images that the last model was unsure of."""

    def half_referred(prospects, accuracy):
        return float(np.median(prospects.confidence)), 1.0

    monkeypatch.setattr("edm_theory.site.sample.planning.Prospects.best", half_referred)
    desk.open()
    desk.check(0.8)
    desk.answer(10)
    desk.do("finish")
    desk.undo(undone)
    old = desk.job.stage.sample
    reached = old.order[: old.order.index(old.plan.pool[9]) + 1]
    assert len(reached) > 10
    left = desk.job.state()["images_left"]
    desk.do("teach_more")
    desk.check(None)
    new = desk.job.stage.sample
    assert len(new.order) == left
    assert not {old.names[place] for place in reached} & {new.names[place] for place in new.order}


def test_a_label_edited_between_two_starts_withdraws_the_promise(desk):
    desk.certified()
    file = desk.out / "labels/check.csv"
    file.write_text(file.read_text().replace(",down", ",checked", 1))
    assert desk.open()["progress"]["outcome"] != "certified" and desk.promise() is None
    desk.require_agreement()


def test_rows_deleted_between_two_starts_withdraw_the_promise(desk):
    desk.certified()
    file = desk.out / "labels/check.csv"
    file.write_text("\n".join(file.read_text().splitlines()[:5]))
    assert desk.open()["count"] == 4 and desk.promise() is None
    desk.require_agreement()


def test_a_check_resumes_with_its_run_whatever_became_of_the_result_file(desk):
    desk.open()
    desk.answer(10)
    desk.check(None)
    desk.answer(3)
    (desk.out / "result.json").unlink()
    assert desk.open()["count"] == 3


def test_a_column_of_the_users_own_is_never_overwritten(desk):
    desk.open()
    desk.answer(2)
    desk.check(None)
    desk.answer(1)
    file = desk.out / "labels/training.csv"
    edited = file.read_text().replace("\n", ",remark\n")
    file.write_text(edited)
    with pytest.raises(InputError, match="columns beside"):
        desk.job.teach_more()
    assert file.read_text() == edited and len(desk.labels("check.csv")) == 1


def test_a_lost_image_of_the_check_counts_against_the_model_until_it_is_back(desk, tmp_path):
    desk.own_site()
    desk.open()
    desk.check(None)
    desk.answer(6)
    name, _ = desk.labels("check.csv")[2]
    (desk.site / name).rename(tmp_path / name)
    desk.open()
    progress = desk.do("finish")["progress"]
    assert (progress["labels"], progress["right"]) == (6, 5)
    (tmp_path / name).rename(desk.site / name)
    desk.open()
    assert desk.do("finish")["progress"]["right"] == 6
    assert not desk.labels("check-left-out.csv")


def test_a_namesake_never_inherits_the_label_of_an_image_that_is_gone(desk):
    desk.own_site()
    desk.open()
    name = desk.answer(2)["last"]["name"]
    (desk.site / "other").mkdir()
    (desk.site / name).unlink()
    (desk.site / desk.job.state()["next"][0]["name"]).rename(desk.site / "other" / name)
    assert desk.open()["count"] == 1


def test_none_and_an_added_class_reach_the_model(desk):
    def label_of(name):
        return {"checked": "fox", "down": "none of these"}.get(desk.truth(name), desk.truth(name))

    desk.open()
    for name in "Checked", "none", "n/a", " ", "#REF!", "a\0b":
        with pytest.raises(InputError, match=r"a class already|another name"):
            desk.job.add_class(name)
    for name in "wolf", "fox", "unused":
        desk.do("add_class", name)
    desk.do("remove_class", "wolf")
    desk.answer(60, label_of)
    with pytest.raises(InputError, match="no label"):
        desk.job.remove_class("fox")
    assert desk.open()["gain"]["curve"][-1][1] > 0.9
    desk.check(None)
    assert [each["name"] for each in desk.job.classes()["classes"]][3:] == ["fox"]
    answers = predict(desk.out, sorted(desk.site.glob("<b>*1.png")))
    expected = [label_of(Path(path).name) for path in answers["path"]]
    assert answers["label"].replace("unknown", "none of these").tolist() == expected
    assert desk.answer(10, label_of)["progress"]["right"] == 5


def test_a_job_whose_check_cannot_begin_goes_back_to_teaching(desk):
    """Version 0.2 let every image be labelled, and then never opened again."""
    desk.own_site(30)
    desk.open()
    lines = [f"{image},{desk.truth(image.name)}" for image in desk.site.iterdir()]
    (desk.out / "labels/training.csv").write_text("\n".join(["path,label", *lines]))
    desk.job.record.update(fixed=True)
    state = desk.open()
    assert state["phase"] == "teach" and "every image" in state["error"]


def test_every_command_takes_a_local_folder_before_the_runs_namesake(desk, quick, monkeypatch):
    data = desk.run.with_name("data")
    fit(quick.replace(data=data, target=str(desk.site), skip_unreadable=True), desk.out)
    desk.own_site(12)
    monkeypatch.chdir(desk.site.parent)
    assert len(from_checkpoint(desk.out, target="site").rows("site")) == 12


@pytest.mark.parametrize(
    ("accuracies", "changed", "expected"),
    [
        ((0.8, 0.7, 0.6), 0.3, "falling"),
        ((0.8, 0.7, 0.6), 0.0, "falling"),
        ((0.5, 0.8, 0.7), 0.3, "flat"),
        ((0.5, 0.7, 0.8), 0.3, "rising"),
        ((0.5, 0.7, 0.8), 0.01, "settled"),
    ],
)
def test_the_advice_follows_the_curve(accuracies, changed, expected):
    assert advice(list(zip((0, 20, 40), accuracies, strict=True)), changed) == expected


def test_teaching_more_withdraws_the_promise_and_keeps_its_record(desk):
    desk.certified()
    checked = desk.labels("check.csv")
    assert desk.do("teach_more")["phase"] == "teach"
    assert desk.labels("training.csv") == checked
    assert not [*desk.out.rglob("model.onnx"), *desk.out.rglob("statement.*")]
    old = certificates_of(desk.out / "earlier/1/best.safetensors")["site"]
    assert (old.promise, old.withdrawal.reason) == (None, "taught_again")


def test_the_commands_agree_with_the_page(desk, tmp_path):
    state = desk.certified()
    shutil.copytree(desk.out, tmp_path / "copy")
    subject = from_checkpoint(tmp_path / "copy", target=desk.site)
    found = certify(subject, desk.out / "labels/check.csv")
    assert found.headline() == state["result"]["headline"]
    assert found.threshold == json.loads((desk.out / "statement.json").read_text())["threshold"]
