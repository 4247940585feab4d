import html
import io
import json
import pickle
import re

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._cli.main import main
from support.serving import service

EXACT = rg.Pixels(8, dtype=torch.uint8)
WIDTH, HEIGHT = 40, 20
BOXES = [  # Scene, class, x, y, width and height.
    (2, "dog", 4, 2, 10, 8),
    (0, "cat", 0, 0, 20, 10),
    (1, "dog", 10, 4, 20, 12),
    (0, "dog", 22, 6, 16, 14),
    (2, "cat", 20, 10, 8, 6),
    (1, "cat", 2, 2, 6, 6),
]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "val2017").mkdir()
    (tmp_path / "annotations").mkdir()
    for scene in range(4):
        noise = np.random.default_rng(scene).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"val2017/{scene}.png")
    return tmp_path


def write_coco(root, *more, scenes=3, width=WIDTH):
    ids = {"dog": 3, "cat": 18}
    notes = [
        {"image_id": 100 + scene, "category_id": ids[name], "bbox": box, "segmentation": [box]}
        for scene, name, *box in BOXES
    ]
    size = {"width": width, "height": HEIGHT}
    data = {
        "images": [{"id": 100 + n, "file_name": f"{n}.png", **size} for n in range(scenes)],
        "annotations": [{"id": n, "iscrowd": 0} | note for n, note in enumerate([*notes, *more])],
        "categories": [{"id": n, "name": name, "supercategory": "pet"} for name, n in ids.items()],
    }
    path = root / "annotations/instances_val2017.json"
    path.write_text(json.dumps(data))
    return path


def write_csv(root, header, spell, boxes=BOXES):
    rows = [f"val2017/{scene}.png,{name},{spell(*box)}" for scene, name, *box in boxes]
    (root / "boxes.csv").write_text("\n".join([f"path,label,{header}", *rows]))
    return root / "boxes.csv"


def plain(*numbers):
    return ",".join(map(str, numbers))


def corners(x, y, w, h):
    return plain(x, y, x + w, y + h)


def centred_shares(x, y, w, h):
    return plain((x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT)


def assert_has_the_boxes(regions, root):
    scenes, names, *box = zip(*sorted(BOXES, key=lambda row: row[0]), strict=True)
    expected = rg.Catalog.open(root / "val2017").regions(scenes, np.transpose(box))
    assert torch.equal(regions.load(EXACT), expected.load(EXACT))
    assert [regions.classes[label] for label in regions.labels] == list(names)
    assert np.allclose(regions.columns["box"], expected.columns["box"])


def test_coco_boxes_are_regions_and_the_rest_is_accounted_for(root):
    crowd = {"image_id": 100, "category_id": 3, "bbox": [1, 1, 30, 9], "iscrowd": 1}
    empty = {"image_id": 101, "category_id": 3, "bbox": [5, 5, 0, 9]}
    path = write_coco(root, crowd, empty, scenes=4)
    rg.Catalog.open(root / "val2017").load(EXACT)  # The files' stamps settle meanwhile.
    for _ in ("scanned", "from the cache"):
        with pytest.warns(rg.RefgameWarning) as caught:
            regions = rg.Catalog.open(path)
        [account] = [str(warning.message) for warning in caught]
        assert "1 image, as they have no annotations: '3.png'" in account
        assert "hold crowds: 'instances_val2017.json, annotation 6'" in account
        assert "are empty: 'instances_val2017.json, annotation 7'" in account
        assert_has_the_boxes(pickle.loads(pickle.dumps(regions)), root)
        assert regions.classes == ["dog", "cat"]
        assert regions.keys[0] == "val2017/0.png#xywh=0,0,20,10"
        assert regions.columns["id"].tolist() == [1, 3, 2, 5, 0, 4]
        assert set(regions.columns["supercategory"]) == {"pet"}


def test_a_category_without_boxes_shifts_no_label(root):
    path = write_coco(root)
    data = json.loads(path.read_text())
    data["categories"].append({"id": 1, "name": "bird"})
    path.write_text(json.dumps(data))
    for _ in ("scanned", "from the cache"):
        regions = rg.Catalog.open(path)
        assert regions.classes == ["bird", "dog", "cat"]
        assert_has_the_boxes(regions, root)
    assert rg.GameLoader(regions, rg.Game(2), 4).batch(0).info["candidate_class"].min() == 1


def test_coco_images_may_lie_in_a_folder_of_images(root):
    (root / "images").mkdir()
    (root / "val2017").rename(root / "images/val2017")
    assert rg.Catalog.open(write_coco(root)).columns["scene"][0] == "images/val2017/0.png"


def test_boxes_of_an_image_that_was_resized_fail(root):
    regions = rg.Catalog.open(write_coco(root, width=2 * WIDTH))
    with pytest.raises(rg.ImageError, match="drawn on an image of 80 x 20 pixels"):
        regions.load(EXACT)


def test_a_bad_scene_is_skipped_with_its_regions(root):
    path = write_coco(root)
    (root / "val2017/1.png").unlink()
    with pytest.raises(rg.DataError, match=r"not in .*1\.png"):
        rg.Catalog.open(path)
    with pytest.warns(rg.RefgameWarning, match="cannot be read"):
        assert len(rg.Catalog.open(path, on_error="skip")) == 4
    assert main(["check", str(path)]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not JSON"),
        ("[1]", "not in COCO's format"),
        ('{"images": [], "annotations": [{"image_id": 1, "bbox": []}]}', "no image with the id 1"),
        ('{"images": [], "annotations": []}', "no annotations with"),
    ],
)
def test_other_json_is_refused(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(rg.DataError, match=message):
        rg.Catalog.open(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("header", "spell", "box_format"),
    [
        ("x,y,w,h", plain, None),
        ("bbox_left,bbox_top,bbox_width,bbox_height", plain, None),
        ("width,height,XMin,YMin,XMax,YMax", lambda *box: f"40,20,{corners(*box)}", None),
        ("x1,y1,x2,y2", corners, None),
        ("x_center,y_center,width,height", centred_shares, None),
        ("x,y,w,h", centred_shares, "cxcywh"),
        ("bbox", lambda *box: f'"[{corners(*box)}]"', "xyxy"),
    ],
)
def test_a_table_gives_the_same_regions_however_it_writes_boxes(root, header, spell, box_format):
    assert_has_the_boxes(
        rg.Catalog.open(write_csv(root, header, spell), box_format=box_format), root
    )


@pytest.mark.parametrize(
    ("header", "spell", "message"),
    [
        ("bbox", lambda *box: f'"{list(box)}"', "several ways: pass box_format"),
        ("x,y,w,h", centred_shares, "several ways: pass box_format"),
        ("x,y,w,h", lambda *box: plain(*box) if box[0] else centred_shares(*box), "in shares, and"),
        ("x2,y2,x1,y1", corners, "ends before it starts"),
        ("x,y,w,h", lambda *box: plain("left", *box[1:]), "line 2: 'x' must hold a number"),
    ],
)
def test_boxes_with_two_readings_are_refused(root, header, spell, message):
    with pytest.raises(rg.DataError, match=message):
        rg.Catalog.open(write_csv(root, header, spell))


def test_rows_that_repeat_a_box_give_it_several_texts(root):
    rows = [(0, "cat", 1, 1, 5, 5, "left"), (0, "cat", 1, 1, 5, 5, "small")]
    rows += [(0, "pet", 1, 1, 5, 5, "mine"), (1, "", "", "", "", "", "nothing")]
    with pytest.warns(rg.RefgameWarning, match="are empty: 'boxes.csv, line 5'"):
        regions = rg.Catalog.open(write_csv(root, "x,y,w,h,text", plain, rows))
    assert list(regions.keys) == ["val2017/0.png#xywh=1,1,5,5", "val2017/0.png#xywh=1,1,5,5&2"]
    assert list(regions.columns["text"]) == [("left", "small"), ("mine",)]


def test_one_box_for_each_image_is_a_column_unless_asked_for(root):
    path = write_csv(root, "x,y,w,h", plain, BOXES[:3])
    with pytest.warns(rg.RefgameWarning, match="its items are whole images"):
        assert rg.Catalog.open(path).keys[0] == "val2017/0.png"
    assert rg.Catalog.open(path, box_format=False).keys[0] == "val2017/0.png"
    assert rg.Catalog.open(path, box_format="xywh").keys[0] == "val2017/0.png#xywh=0,0,20,10"
    with pytest.raises(rg.DataError, match="has none"):
        rg.Catalog.open(root / "val2017", box_format="xywh")


def test_parquet_rows_with_their_images_and_boxes(root):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    rows = [
        {"image": (root / f"val2017/{scene}.png").read_bytes(), "label": name, "bbox": box}
        for scene, name, *box in sorted(BOXES, key=lambda row: row[0])
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), root / "a.parquet")
    assert_has_the_boxes(rg.Catalog.open(root / "a.parquet", box_format="xywh"), root)


def test_a_service_gives_regions_and_their_scenes(root):
    pytest.importorskip("fastapi")
    path = write_coco(root)
    local = rg.Catalog.open(path)
    whole = rg.Pixels(8, dtype=torch.uint8, show="scene")
    with service(f"coco={path}", "--pixels=8,show=scene", "--pixels=8") as running:
        served = rg.Catalog.connect(running.wait().url, "coco")
        assert_has_the_boxes(served, root)
        assert served.split(instances=0.4)[1].keys == local.split(instances=0.4)[1].keys
        assert torch.equal(served.load(whole), local.load(whole))
        [ours, theirs] = (
            rg.GameDataset(one, rg.Game(2), images="bytes") for one in (local, served)
        )
        assert ours[0] == theirs[0]
        assert Image.open(io.BytesIO(theirs[0]["sender"])).width < WIDTH


def test_the_front_page_of_a_service_that_has_only_scenes(root):
    pytest.importorskip("fastapi")
    with service(f"coco={write_coco(root)}", "--pixels=8,show=scene") as running:
        status, _, page = running.wait().request("/")
        assert status == 200, page
        text = html.unescape(page.decode())
        assert "served as 8x8 antialias stretch scenes" in text
        assert running.request(re.search(r"/v1/datasets/coco/batches/0[^']*", text)[0])[0] == 200
