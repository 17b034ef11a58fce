from deepxplore_py import audit, demo


def test_pictures_enlarge_and_escape_closes_the_innermost_thing(tmp_path, visit):
    digits = demo.digits()
    x, y = digits.x.copy(), digits.y.copy()
    x[:60, 1:4, 1:4], y[:60] = 255, 3
    audit(data=(x, y), out=tmp_path)
    page = visit(tmp_path / "audit.html")
    rest = page.locator("details").first
    rest.locator("summary").click()
    picture = rest.locator("figure button").first
    picture.click()
    assert page.locator("dialog[open] img").bounding_box()["width"] > 300
    for left_open in (1, 0):
        page.keyboard.press("Escape")
        assert page.locator("dialog[open], details[open]").count() == left_open
