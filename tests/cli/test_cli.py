import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._cli.main import main
from support.helpers import as_tensor, write_images


def test_demo_draws_plays_and_saves_a_sheet(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("games/s") == 2
    with Image.open(tmp_path / "games.png") as sheet:
        assert sheet.width > 1000
    files = list(tmp_path.glob("data/*/*.jpg"))
    assert len({file.read_bytes() for file in files}) == len(files) == 960


def test_the_help_lists_the_values_of_each_rule(capsys):
    with pytest.raises(SystemExit):
        main(["preview", "--help"])
    shown = capsys.readouterr().out
    assert "--match {instance,class,other_instance}" in shown
    assert "--sender {photo,sketch}" in shown
    assert "--weights COLUMN" in shown


def test_inspect_counts_the_data_set(paired_root, capsys):
    assert main(["inspect", str(paired_root), "--size", "100", "--per-class", "2"]) == 0
    assert capsys.readouterr().out.splitlines()[:6] == [
        "layout    paired",
        "classes   6",
        "photos    12 (2 to 2 a class)",
        "sketches  12 (2 to 2 a class)",
        "decoded   720.0 kB at 100 px",
        "packed    194.7 kB",  # Padded to 104 px.
    ]


@pytest.mark.parametrize("seed", range(3))
def test_preview_frames_the_target(catalog, paired_root, tmp_path, seed):
    flags = ["--games", "1", "--size", "32", "--seed", str(seed), "-o", str(tmp_path / "a.png")]
    assert main(["preview", str(paired_root), *flags]) == 0
    sheet = Image.open(tmp_path / "a.png")
    rows, columns = np.nonzero((np.array(sheet) == (0, 160, 64)).all(axis=2))
    framed = sheet.crop((columns.min() + 4, rows.min() + 4, columns.max() - 3, rows.max() - 3))
    loader = rg.GameLoader(catalog, rg.Game(), 1, pixels=rg.Pixels(32, max_value=255), seed=seed)
    _, target, candidates, _ = loader.batch(0)
    assert (as_tensor(framed) == candidates[0, target[0]].cpu()).all()


def test_preview_shows_what_packing_loses(catalog, paired_root, tmp_path, capsys):
    flags = ["--packed", "--games", "1", "--size", "32", "-o", str(tmp_path / "a.png")]
    assert main(["preview", str(paired_root), *flags]) == 0
    sheet, shown = as_tensor(Image.open(tmp_path / "a.png")), []
    right = (sheet.shape[2] + 30) // 2  # The columns are 30 pixels apart.
    for packed, half in ((False, sheet), (True, sheet[:, :, right:])):
        pixels = rg.Pixels(32, dtype=torch.uint8, packed=packed)
        batch = rg.GameLoader(catalog, rg.Game(), 1, pixels=pixels, device="cpu").batch(0)
        assert torch.equal(half[:, 10:42, 10:42], batch.sender[0])
        shown.append(torch.cat([batch.sender, batch.candidates[0]]).float())
    error = (shown[0] - shown[1]).abs()
    assert error.max() > 0
    summary = f"{error.mean():.2f} grey levels off on average, and {error.max():.0f} at most"
    assert summary in capsys.readouterr().out


def test_doctor_checks_each_back_end(capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    for name in ("opencv decoder", "pillow decoder", "simd kernel"):
        assert f"{name:<16}ok" in output


def test_an_error_is_one_line(tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "absent")]) == 1
    assert capsys.readouterr().err == f"error: {tmp_path}/absent does not exist\n"


def test_several_splits_can_be_looked_at_but_are_frozen_only_by_name(tmp_path, capsys):
    keys = [f"{split}/{name}/1.png" for split in ("train", "val") for name in "abcd"]
    root = str(write_images(tmp_path / "data", keys))
    assert main(["preview", root, "-o", str(tmp_path / "games.png")]) == 0
    freeze = ["freeze", root, "-o", str(tmp_path / "games.csv")]
    assert main(freeze) == main([*freeze, "--split", "test"]) == 1
    errors = capsys.readouterr().err
    assert "would mix the splits" in errors
    assert "has no split 'test'" in errors
    assert main([*freeze, "--split", "train+val"]) == 0
