"""`edm-theory adapt` in headless Chromium."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from edm_theory.api import certify, from_checkpoint
from edm_train import fit, load_checkpoint

MANY = [
    *(f"more {index}" for index in range(6)),
    "neutrophil",
    "ulcer",
    "Ödem",
    "industrialization",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Chromium")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    errors = []
    requests = []
    with browser.new_context(has_touch=True) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in requests)


@pytest.fixture
def visit(desk, page):
    """Opens the job's page. On leaving, the page and the files must agree."""

    @contextmanager
    def visiting(screen=""):
        with desk.serving() as link:
            page.goto(link + screen)
            expect(page.locator("#waiting")).to_be_hidden()
            yield
            state = desk.job.state()
            if page.is_visible("#count"):
                expect_count(page, state["count"])
            if page.is_visible("#finishing"):
                expect(page.locator("[data-file]:visible")).to_have_count(len(state["downloads"]))
                expect(page.locator("#headline")).to_have_text(state["result"]["headline"])
            page.goto("about:blank")
        desk.settle()
        desk.require_agreement()

    return visiting


def expect_count(page, count):
    expect(page.locator("#count")).to_contain_text(re.compile(f"^{count} label"))


def shown(page):
    """The name of the image on the screen, once it has appeared."""
    page.locator("#image").evaluate("image => image.decode()")
    return page.inner_text("#name")


def key_of(page, label):
    button = page.locator(".class").filter(has=page.get_by_text(label, exact=True))
    return button.locator("kbd").inner_text()


def label_images(page, start, stop, label_of):
    for count in range(start, stop):
        expect_count(page, count)
        page.keyboard.press(key_of(page, label_of(shown(page))))
    expect_count(page, stop)


def confirm(page, button):
    page.click(button)
    page.click("#confirm-yes")


def begin_check(page, percent):
    confirm(page, "#fix")
    page.fill("#wanted", str(percent))
    expect(page.locator("#plan")).to_contain_text(f"To promise {percent}%")
    page.click("#begin")
    expect(page.locator("#verdict")).to_contain_text(f"{percent}% takes")
    return int(page.inner_text("#figure").split()[-1])


def with_classes(desk, names):
    desk.open()
    for name in names:
        desk.do("add_class", name)


@contextmanager
def command(desk, cwd=None, target=None):
    """Yields the link that `adapt` prints, and then kills it."""
    flags = ["--ckpt", desk.run, "--target", target or desk.site, "--out", desk.out, "--no-browser"]
    words = [sys.executable, "-m", "edm_theory", "adapt", *flags]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, cwd=cwd) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_the_command_shows_the_local_folder_and_loses_nothing_when_killed(desk, page, quick):
    data = desk.run.with_name("data")
    desk.run = desk.out.with_name("run")
    fit(quick.replace(data=data, target=str(desk.site), skip_unreadable=True), desk.run)
    desk.own_site(30)
    with command(desk, cwd=desk.site.parent, target="site") as link:
        page.goto(link)
        label_images(page, 0, 3, desk.truth)
        assert "<i>across" in page.inner_text("#classes") and not page.locator("i, b").count()
    expect(page.locator("#alert")).to_contain_text("The server has stopped")
    lines = (desk.out / "labels/training.csv").read_text().splitlines()[1:]
    assert all(line.startswith(str(desk.site)) for line in lines)
    assert desk.open()["count"] == 3


def test_teach_check_teach_and_check_again(desk, page, visit):
    desk.open()
    with visit():
        assert "broken.png" in page.text_content("#notices")
        label_images(page, 0, 12, desk.truth)
        expect(page.locator("#curve circle")).to_have_count(3)
        begin_check(page, 80)
        label_images(page, 0, 15, desk.wrong)
        expect(page.locator("#verdict")).to_contain_text("You can stop: more labels are unlikely")
        page.click("#finish")
        expect(page.locator("#findings")).to_contain_text("needs teaching")
        page.click("#issue")
        expect(page.locator("[data-file]:visible")).to_have_text(["Download the statement"])
    spent = dict(desk.labels("check.csv"))

    with visit("#finish"):
        confirm(page, "#teach-more")
        expect(page.locator("#count")).to_have_text("27 labels for teaching")
    assert spent.items() < dict(desk.labels("training.csv")).items()
    for image in desk.job.review()["images"]:
        desk.do("correct", "teach", image["id"], desk.truth(image["name"]))

    with visit():
        label_images(page, 27, 30, desk.truth)
        goal = begin_check(page, 80)
        label_images(page, 0, goal, desk.truth)
        expect(page.locator("#verdict")).to_have_text("You can stop: 80% is certified.")
        page.click("#finish")
        page.click("#issue")
        for name in "statement.html", "model.onnx":
            with page.expect_download() as download:
                page.click(f'[data-file="{name}"]')
            assert download.value.path().read_bytes() == (desk.out / name).read_bytes()
    assert desk.promise().accuracy == 0.8
    assert len(load_checkpoint(desk.out).task.target_labels) == 30
    assert not dict(desk.labels("check.csv")).keys() & dict(desk.labels("training.csv")).keys()


def test_review_puts_a_slip_first_and_changes_only_that(desk, page, visit):
    desk.open()
    desk.answer(14)
    slip = desk.answer(1, desk.wrong)["last"]["name"]
    desk.answer(10)
    before = desk.labels("training.csv")
    with visit():
        page.click("#mode-review")
        first = page.locator("#groups .tile").first
        expect(first).to_have_attribute("title", slip)
        expect(first).to_have_text(f"Model: {desk.truth(slip)}")
        first.click()
        assert shown(page) == slip
        page.keyboard.press(key_of(page, desk.truth(slip)))
        expect(page.locator("#review-text")).to_contain_text("disputes 0")
        assert desk.labels("training.csv") == [(name, desk.truth(name)) for name, _ in before]
        page.keyboard.press("u")
        expect(page.locator("#review-text")).to_contain_text("disputes 1")
    assert desk.labels("training.csv") == before


def test_a_grid_saves_only_what_is_confirmed_and_a_check_has_none(desk, page, visit):
    desk.open()
    with visit():
        page.click("#mode-grid")
        tiles = page.locator("#tiles .tile")
        expect(tiles).to_have_count(12)
        names = [tile.locator("img").get_attribute("alt") for tile in tiles.all()]
        guess = desk.truth(names[0])
        other = desk.wrong(names[0])
        tiles.nth(1).hover()
        page.keyboard.press(key_of(page, other))
        tiles.nth(2).click()
        expect(page.locator("#accept")).to_have_text(f"Save 10 as “{guess}”, and 1 other (Enter)")
        assert not desk.labels("training.csv")
        page.wait_for_timeout(450)  # Sooner, it is taken for a repeated key.
        expect(page.locator("#accept")).to_be_enabled()
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        expect_count(page, 11)
        expected = dict.fromkeys(names, guess) | {names[1]: other}
        del expected[names[2]]
        assert dict(desk.labels("training.csv")) == expected
        assert shown(page) == names[2]
        page.keyboard.press("c")
        expect(tiles.first.locator("img")).not_to_have_attribute("alt", names[0])
        page.keyboard.press("u")
        page.keyboard.press("u")
        expect_count(page, 0)
        begin_check(page, 80)
        page.click("#replan")
        page.click("#begin")
        expect(page.locator("#labelling")).to_be_visible()
        expect(page.locator("#mode-grid")).to_be_hidden()
        label_images(page, 0, 1, desk.wrong)
        page.click("#mode-review")
        expect(page.locator("#groups .tile")).to_have_text([""])


def test_a_class_is_added_from_the_page(desk, page, visit):
    desk.open()
    with visit():
        page.click("#add")
        page.keyboard.type("Down\n")
        expect(page.locator("#adding-text")).to_have_text("down is a class already.")
        page.fill("#new-class", "<b>cub")
        page.keyboard.press("Enter")
        label_images(page, 0, 1, lambda name: "<b>cub")
        assert key_of(page, "<b>cub") == "4"
    assert [label for _, label in desk.labels("training.csv")] == ["<b>cub"]


def test_damaged_and_moved_images_are_left_out_with_a_note(desk, page, visit):
    desk.own_site()
    desk.open()
    state = desk.answer(4)
    moved, damaged = state["last"]["name"], state["next"][0]["name"]
    (desk.site / moved).unlink()
    (desk.site / damaged).write_bytes(b"no image")
    with visit():
        expect(page.locator("#no-image")).to_contain_text("cannot be read")
        page.keyboard.press("1")
        expect(page.locator("#hint")).to_contain_text("not saved")
        page.keyboard.press("c")
        expect_count(page, 5)
        begin_check(page, 80)
    assert len(load_checkpoint(desk.out).task.target_labels) == 3
    desk.do("teach_more")
    desk.open()
    with visit():
        expect_count(page, 3)
        expect(page.locator("#notices")).to_contain_text("Left out 2 labels")
    assert dict(desk.labels("training-left-out.csv")).keys() == {moved, damaged}


def test_teaching_a_small_site_stops_before_the_reserved_third(desk, page, visit):
    desk.own_site(30)
    reserved = desk.open()["reserved"]
    teachable = len(desk.job.site.rows) - reserved
    with visit():
        label_images(page, 0, teachable, desk.truth)
        expect(page.locator("#no-image")).to_contain_text(f"The check draws from {reserved} others")
        confirm(page, "#fix")
        expect(page.locator("#plan")).to_contain_text("cannot certify 90%")
        expect(page.locator("#begin")).to_be_disabled()
        page.click("#measure")
        label_images(page, 0, reserved, desk.truth)
    assert desk.open()["progress"]["labels"] == reserved


def test_among_many_classes_no_letter_is_a_shortcut(desk, page, visit):
    with_classes(desk, MANY)
    typed = {"neutrophil": "neutrophil", "ulcer": "ulcer", "odem": "Ödem", "che": "checked"}
    with visit():
        for count, word in enumerate(typed, 1):
            shown(page)
            page.keyboard.press("Escape")
            page.keyboard.type(f"{word}\n")
            expect_count(page, count)
        page.keyboard.type("xq\n")
        expect(page.locator("#no-match")).to_contain_text("No class matches “xq”")
        page.keyboard.press("Escape")
        expect(page.locator(".class:visible")).to_have_count(13)
        shown(page)
        page.keyboard.press("Alt+c")
        expect_count(page, 5)
    assert [label for _, label in desk.labels("training.csv")] == [*typed.values(), "cannot tell"]


def test_a_double_click_is_one_answer_and_an_example_is_none(desk, page, visit):
    desk.open()
    with visit():
        shown(page)
        page.locator(".class").first.dblclick(delay=80)
        expect(page.locator("#hint")).to_contain_text("double click")
        expect_count(page, 1)
        shown(page)
        page.keyboard.press("Enter")
        page.locator(".example").first.click()
        expect(page.locator("#larger-image")).to_be_visible()
        page.keyboard.press("2")
    assert len(desk.labels("training.csv")) == 1


def test_a_double_click_undoes_once_and_presses_nothing_that_it_uncovers(desk, page, visit):
    desk.open()
    desk.answer(3)
    with visit():
        page.dblclick("#undo", delay=80)
        expect(page.locator("#hint")).to_contain_text("double click")
        expect_count(page, 2)
        page.hover("#fix")
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        assert not page.is_visible("#confirm")
    assert len(desk.labels("training.csv")) == 2


def test_the_letter_that_names_a_class_is_no_shortcut(desk, page, visit):
    with_classes(desk, ["C"])
    with visit():
        shown(page)
        page.keyboard.press("c")
        label_images(page, 0, 1, lambda name: "C")
        expect(page.locator("#unsure kbd")).to_have_text("Alt C")
    assert [label for _, label in desk.labels("training.csv")] == ["C"]


def renamed_classes(desk, quick, names):
    data = desk.out.with_name("data")
    folders = sorted(desk.run.with_name("data").glob("*/*"))
    for domain in "dawn", "dusk":
        images = [
            image for each in folders if each.parent.name == domain for image in each.iterdir()
        ]
        for place, image in enumerate(sorted(images)):
            (data / domain / names[place % len(names)]).mkdir(parents=True, exist_ok=True)
            shutil.copy(image, data / domain / names[place % len(names)])
    desk.run = desk.out.with_name("run")
    fit(quick.replace(data=data, target=(), steps=4), desk.run)
    desk.open()


def test_a_class_that_is_named_by_a_number_has_that_key(desk, page, visit, quick):
    numbers = [str(number) for number in range(1, 11)]
    renamed_classes(desk, quick, numbers)
    with visit():
        expect(page.locator(".class span")).to_have_text(numbers)
        for count, key in enumerate("20", 1):
            shown(page)
            page.keyboard.press(key)
            expect_count(page, count)
    assert [label for _, label in desk.labels("training.csv")] == ["2", "10"]


@pytest.mark.parametrize("is_released", [False, True])
def test_a_class_named_cannot_tell_stays_apart(desk, page, visit, quick, is_released):
    renamed_classes(desk, quick, ["Cannot tell", "None of these", "clear"])
    with visit():
        label_images(page, 0, 1, lambda name: "Cannot tell")
        shown(page)
        page.click("#unsure")
        expect(page.locator("#last")).to_contain_text("cannot tell")
    if is_released:
        labels, record = desk.out / "labels/training.csv", desk.out / "labels/job.json"
        labels.write_text(labels.read_text().replace("can't tell", "cannot tell"))
        record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 1}))
    desk.open()
    desk.do("fix")
    task = load_checkpoint(desk.out).task
    assert [*task.target_labels.values(), *task.set_aside.values()] == [
        "Cannot tell",
        "cannot tell",
    ]


def test_a_correction_after_the_files_were_written_withdraws_them(desk, page, visit):
    count = desk.certified()["count"]
    with visit("#finish"):
        expect(page.locator("[data-file]:visible")).to_have_count(2)
        page.click("#back")
        for _ in range(4):
            page.keyboard.press("u")
        label_images(page, count - 4, count, desk.wrong)
        page.click("#finish")
        expect(page.locator("#headline")).to_contain_text("No promise")
        expect(page.locator("#findings")).to_contain_text(f"got {count - 4} of {count}")
        expect(page.locator("#issued")).to_contain_text("was withdrawn")
    assert desk.promise() is None and not (desk.out / "statement.html").exists()


def measured(desk):
    """A check without a plan, with both files written for 70%."""
    desk.open()
    desk.check(None)
    desk.answer(25)
    desk.do("finish", 0.7)
    assert len(desk.do("issue")["downloads"]) == 2


def test_a_refused_accuracy_leaves_no_model(desk, page, visit):
    measured(desk)
    with visit("#finish"):
        page.fill("#accuracy", "99")
        expect(page.locator("#headline")).to_contain_text("cannot certify 99%")
        page.click("#issue")
        expect(page.locator("[data-file]:visible")).to_have_text(["Download the statement"])
        expect(page.locator("#issued")).to_contain_text("no ONNX file is written")
    assert not (desk.out / "model.onnx").exists()


def test_a_failed_export_leaves_neither_file(desk, page, visit, monkeypatch):
    def fail(error):
        def trace(*arguments):
            raise error

        monkeypatch.setattr("edm_train.run.export.trace", trace)

    measured(desk)
    desk.do("finish", 0.6)
    fail(RuntimeError("It broke."))
    with visit("#finish"):
        page.click("#issue")
        expect(page.locator("#alert")).to_have_text("Neither file was written. It broke.")
    fail(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        desk.do("issue")
    assert not desk.open()["downloads"]
    desk.require_agreement()


def test_the_page_follows_a_certify_that_runs_beside_it(desk, page, visit):
    measured(desk)
    subject = from_checkpoint(desk.out, target=desk.site)
    with desk.serving() as link:
        page.goto(f"{link}#finish")
        expect(page.locator("[data-file]:visible")).to_have_count(2)
        labels = desk.out / "labels/check.csv"
        contradicting = desk.out.with_name("again.csv")
        contradicting.write_text(labels.read_text().replace(",down", ",checked"))
        certify(subject, contradicting, accuracy=0.7)
        expect(page.locator("#issued")).to_contain_text("was withdrawn")
        expect(page.locator("[data-file]:visible")).to_have_count(0)
    assert not (desk.out / "model.onnx").exists()


def test_the_figures_follow_an_undo(desk, page, visit):
    desk.open()
    desk.answer(20)
    with visit():
        expect(page.locator("#advice")).not_to_contain_text("too few")
        page.keyboard.press("u")
        expect(page.locator("#curve")).to_contain_text("19")
        expect(page.locator("#advice")).to_contain_text("too few")
    desk.check(None)
    desk.answer(12)
    before = desk.do("finish")["progress"]["range"]["text"]
    with visit():
        for _ in range(4):
            page.keyboard.press("u")
        expect(page.locator("#figure-text")).to_contain_text("from 8 labels")
        assert page.inner_text("#figure") != before


def test_the_downloads_outlast_a_reload_and_a_restart(desk, page, visit):
    desk.certified()
    written = (desk.out / "model.onnx").stat().st_mtime_ns
    desk.open()
    with visit("#finish"):
        page.reload()
        expect(page.locator("[data-file]:visible")).to_have_count(2)
    assert (desk.out / "model.onnx").stat().st_mtime_ns == written


def test_an_edit_of_the_label_file_is_kept_or_refused(desk, page, visit):
    desk.open()
    desk.answer(3)
    file = desk.out / "labels/training.csv"
    header, first, _, third = file.read_text().splitlines()
    edited = [header, first, third.rpartition(",")[0] + ",cannot tell"]
    with visit():
        faulty = "\n".join(edited).replace("cannot tell", "dwon")
        file.write_text(faulty)
        expect(page.locator("#alert")).to_contain_text("Unknown class 'dwon'")
        shown(page)
        page.keyboard.press("1")
        expect(page.locator("#alert")).to_contain_text("Not saved")
        assert file.read_text() == faulty
        file.write_text("\n".join(edited))
        expect_count(page, 2)
        page.wait_for_timeout(450)  # In case the edit changed the image.
        label_images(page, 2, 3, desk.truth)
    assert file.read_text().splitlines()[:3] == edited


def test_answers_that_an_editors_old_copy_removes_can_be_brought_back(desk, page, visit):
    desk.open()
    desk.answer(2)
    file = desk.out / "labels/training.csv"
    old_copy = file.read_text()
    desk.answer(3)
    labels = desk.labels("training.csv")
    with visit():
        file.write_text(old_copy)
        expect(page.locator("#last")).to_contain_text("An edit of the file removed 3 answers")
        page.keyboard.press("u")
        expect_count(page, 5)
    assert desk.labels("training.csv") == labels


def test_a_faulty_file_between_two_steps_stops_no_server(desk, page, visit):
    desk.open()
    desk.answer(3, lambda name: "down")
    desk.do("fix")
    file = desk.out / "labels/training.csv"
    sound = file.read_text()
    file.write_text(sound.replace(",down", ",dwon", 1))
    with visit():
        page.click("#back-to-teaching")
        expect(page.locator("#alert")).to_contain_text("Unknown class 'dwon'")
        file.write_text(sound)
        page.click("#try-again")
        expect(page.locator("#count")).to_have_text("3 labels for teaching")
        expect(page.locator("#alert")).to_be_hidden()


def test_a_key_meant_for_an_image_that_another_tab_just_answered_saves_nothing(desk, page, visit):
    image = desk.open()["next"][0]
    with visit():
        shown(page)
        page.evaluate("""() => {
          performance.now = () => 1e6;
        }""")  # So that the key comes at once, however slow this machine is.
        desk.job.answer("teach", {image["id"]: "down"})
        expect_count(page, 1)
        shown(page)
        page.keyboard.press("1")
        expect(page.locator("#hint")).to_contain_text("only just changed")
    assert len(desk.labels("training.csv")) == 1


def test_enter_on_a_tile_picks_it_out_and_confirms_nothing(desk, page, visit):
    desk.open()
    with visit():
        page.click("#mode-grid")
        expect(page.locator("#accept")).to_be_enabled()
        page.locator("#tiles .tile").first.press("Enter")
        expect(page.locator("#accept")).to_contain_text("Save 11")
    assert not desk.labels("training.csv")


def test_a_slip_that_a_figure_has_counted_does_not_hold_up_the_check(desk, page, visit):
    desk.open()
    desk.check(None)
    slip = desk.answer(1, desk.wrong)["last"]
    desk.do("finish")
    with visit():
        page.keyboard.press("u")
        label_images(page, 0, 2, desk.truth)
        expect(page.locator("#late")).to_contain_text(slip["name"])
        page.click("#mode-review")
        expect(page.locator("#groups")).to_contain_text(f"Counts as {slip['label']}")


def test_the_accuracy_at_which_the_slider_rests_can_be_chosen(desk, page, visit):
    desk.open()
    desk.check(None)
    desk.answer(3)
    desk.do("finish")
    with visit("#finish"):
        expect(page.locator("#asked")).to_have_text("None")
        page.dispatch_event("#accuracy", "click")
        expect(page.locator("#headline")).to_contain_text("90%")


def test_no_key_is_lost_in_silence_on_a_slow_link(desk, page, visit):
    desk.open()
    desk.answer(6)
    with visit():
        shown(page)
        held = []
        page.route("**/{undo,answer}?*", lambda route: held.append(route))
        with page.expect_request("**/answer?*"):
            page.keyboard.type("12uuuu")
        expect(page.locator("#hint")).to_contain_text("“checked” was not saved")
        for route in held:
            route.continue_()
        page.unroute_all()
        expect_count(page, 3)


def test_the_advice_says_when_the_curve_falls(desk, page, visit, monkeypatch):
    def ever_worse(preview, learnt):
        answers = preview.taught_labels.copy()
        answers[: learnt // 2] = (answers[: learnt // 2] + 1) % 3
        return answers

    monkeypatch.setattr("edm_theory.site.preview.HeadPreview.held_out_answers", ever_worse)
    desk.open()
    desk.answer(20)
    with visit():
        expect(page.locator("#advice")).to_contain_text("The curve has fallen")


FITS = """() => {
  const isWhole = (node) => node.getClientRects().length === 1;
  const names = [...document.querySelectorAll(".class span")];
  const words = names.filter((span) => span.offsetWidth).map((span) => {
    const range = document.createRange();
    range.selectNodeContents(span);
    return range;
  });
  const undo = document.getElementById("undo").getBoundingClientRect();
  return {
    sideways: document.documentElement.scrollWidth > innerWidth,
    broken: words.filter((range) => !isWhole(range)).map(String),
    undo_is_outside: undo.right > innerWidth || undo.bottom > innerHeight,
  };
}"""


def require_fit(page):
    for width, height in (1280, 720), (1024, 700), (390, 844):
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate(FITS) == {"sideways": False, "broken": [], "undo_is_outside": False}


def test_the_screens_fit_from_a_desk_to_a_phone(desk, page, visit, quick):
    desk.certified()
    with visit("#finish"):
        require_fit(page)
    shutil.rmtree(desk.out)
    renamed_classes(desk, quick, ["industrialization", "residential"])
    for names in [], MANY[:-1]:
        with_classes(desk, names)
        with visit():
            shown(page)
            require_fit(page)


def test_two_fingers_zoom(desk, page, visit):
    desk.open()
    with visit():
        shown(page)
        session = page.context.new_cdp_session(page)
        for kind, apart in ("touchStart", 20), ("touchMove", 40), ("touchMove", 80):
            fingers = [{"x": 250 + side * apart, "y": 350, "id": side + 1} for side in (-1, 1)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        expect(page.locator("#image")).to_have_class("zoomed")
