"""The commands give their advice as flags, and following it works."""

import shlex

import pytest

import refgame as rg
from refgame._cli.main import main
from support.helpers import write_images
from support.serving import service

IMAGES = ["a/1.png", "a/2.png", "b/3.png", "b/4.png"]


def manifest(root, *lines):
    write_images(root, IMAGES)
    (root / "list.csv").write_text("\n".join(lines))
    return str(root / "list.csv")


def with_a_missing_image(root):
    return manifest(root, "path,class", *(f"{name},{name[0]}" for name in [*IMAGES, "a/5.png"]))


def with_one_hot_classes(root):
    rows = [f"{name},{'1,0' if name[0] == 'a' else '0,1'}" for name in IMAGES]
    return manifest(root, "path,cat,dog", *rows)


def in_numbered_folders(root):
    write_images(root, [f"part_00{batch}/{batch}{n}.png" for batch in range(3) for n in range(2)])
    return str(root)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("command", [["inspect"], ["cache", "build"]], ids=" ".join)
@pytest.mark.parametrize(
    ("data", "flags"),
    [
        (with_a_missing_image, "--skip-bad"),
        (with_one_hot_classes, "--class-column none"),
        (in_numbered_folders, "--layout flat"),
    ],
)
def test_the_advice_is_a_flag_that_settles_the_matter(tmp_path, capsys, command, data, flags):
    path = data(tmp_path / "data")
    main([*command, path])
    assert f"pass {flags}" in "".join(capsys.readouterr())
    assert main([*command, path, *shlex.split(flags)]) == 0
    assert "pass --" not in "".join(capsys.readouterr())


def test_rules_are_named_as_flags(paired_root, tmp_path, capsys):
    assert main(["preview", str(paired_root), "-o", str(tmp_path / "a.png"), "--no-shuffle"]) == 1
    assert "error: --no-shuffle needs --distractors batch:" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["class_column", "my image_column copy", "it's layout='flat' here", "a `classes` b"]
)
def test_the_users_own_names_stay(tmp_path, monkeypatch, capsys, name):
    path = manifest(tmp_path / name, "path,class", f"{name},a", "a/1.png,a", "b/3.png,b")
    assert main(["inspect", path]) == 1
    error = capsys.readouterr().err
    assert f"{tmp_path / name}: {name!r}. Add them, or pass --skip-bad" in error

    monkeypatch.chdir(tmp_path)
    assert main(["inspect", path, "--classes", name]) == 1
    assert f"cannot read {name}:" in capsys.readouterr().err


def test_the_service_names_its_own_flags(tmp_path):
    tagged = with_one_hot_classes(tmp_path / "tagged")
    numbered = in_numbered_folders(tmp_path / "numbered")
    paths = (f"numbered={numbered}", f"tagged={tagged}")
    with service(*paths) as refused:
        assert refused.process.wait(60) == 1
        assert "pass --layout NAME=flat" in refused.log
        assert "pass --class-column NAME=none" in refused.log

    with service(*paths, "--layout=numbered=flat", "--class-column=tagged=none") as running:
        assert len(rg.Catalog.connect(running.wait().url, "numbered").classes) == 1
        assert "pass --" not in running.log


def test_the_service_keeps_the_listed_classes(tmp_path):
    write_images(tmp_path / "data", IMAGES)
    (tmp_path / "kept.txt").write_text("b")
    with service(f"own={tmp_path}/data", f"--classes=own={tmp_path}/kept.txt") as running:
        assert list(rg.Catalog.connect(running.wait().url, "own").keys) == IMAGES[2:]
