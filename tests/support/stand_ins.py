"""Small files in the formats of well-known data sets. Each image's brightness tells its number."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

NUMBERS = [7, 12, 3, 10, 1, 5, 9, 2, 11, 4, 8, 6]


def write_all():
    _coco(Path("coco"))
    _visual_genome(Path("visual_genome"))
    _cub(Path("CUB_200_2011"))
    _imagecode(Path("imagecode"))
    _kilogram(Path("kilogram"))
    _icca(Path("ICCA_data"))
    _clembench(Path("multimodal_referencegame"))
    _vision_zero(Path("replacement_images"))
    _cogen(Path("cogen"))
    _things(Path("things"))
    images = np.zeros((12, 64, 64), np.uint8)
    images[range(12), 0, NUMBERS] = 1
    factors = np.array([[0, n % 3, 0, 0, n, 0] for n in NUMBERS])
    np.savez_compressed(
        "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz",
        imgs=images,
        latents_classes=factors,
        latents_values=factors / 31,
        metadata=np.array({"version": 1}),
    )


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, int):
        Image.new("RGB", (8, 8), (20 * content,) * 3).save(path)
    else:
        path.write_text("".join(f"{line}\n" for line in content))


def _coco(root):
    images = [{"id": n, "file_name": f"{n:012}.jpg"} for n in NUMBERS]
    notes = [
        {"image_id": n, "id": 100 * k + n, "caption": f"{n} birds, take {k}"}
        for k in range(5)
        for n in NUMBERS
    ]
    described = json.dumps({"images": images, "annotations": notes})
    _write(root / "annotations/captions_val2017.json", [described])
    for image in images:
        _write_scene(root / "val2017" / image["file_name"], image["id"])

    objects = [
        {"image_id": n, "id": 100 * k + n, "category_id": k, "bbox": box, "iscrowd": 0}
        for n in NUMBERS
        for k, box in enumerate([*_boxes(n), [0, 0, 20, 20]])
    ]
    boxed = {
        "images": [image | {"width": 200, "height": 100} for image in images],
        "categories": [{"id": k, "name": f"thing {k}"} for k in range(14)],
        "annotations": objects,
    }
    _write(root / "annotations/instances_val2017.json", [json.dumps(boxed)])


def _boxes(scene):
    """Scene n has n + 1 objects."""
    return [[10 * k, 2 * k, 30 + k, 40] for k in range(scene + 1)]


def _write_scene(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100), (20 * number,) * 3).save(path)


def _visual_genome(root):
    images = [{"image_id": n, "url": f"https://example.org/VG_100K/{n}.jpg"} for n in NUMBERS]
    scenes = []
    for n in NUMBERS:
        _write_scene(root / f"images/VG_100K/{n}.jpg", n)
        objects = [
            {
                "object_id": 100 * k + n,
                "names": [f"thing {k}"],
                **dict(zip("xywh", box, strict=True)),
            }
            for k, box in enumerate(_boxes(n))
        ]
        scenes.append({"image_id": n, "objects": objects})
    _write(root / "train_image_data.json", [json.dumps(images)])
    _write(root / "train_objects.json", [json.dumps(scenes)])


def _cub(root):
    keys = {n: f"{(n + 2) // 3:03}.Bird/Bird_{NUMBERS[n - 1]:04}_1.jpg" for n in range(1, 13)}
    _write(root / "images.txt", [f"{n} {key}" for n, key in keys.items()])
    _write(root / "train_test_split.txt", [f"{n} {int(n % 3 > 0)}" for n in keys])
    # Some lines have a sixth field.
    labels = [
        f"{n} {a} {int(a == n)} 3 {'0  ' * (n == 5)}27.7" for n in keys for a in range(1, 313)
    ]
    _write(root / "attributes/image_attribute_labels.txt", labels)
    for n, key in keys.items():
        _write(root / "images" / key, n)


def _imagecode(root):
    notes = {name: {"7": "7 of ten", "2": "2 of ten"} for name in ("open-images-1", "video-shot2")}
    for name in notes:
        for place in range(10):
            _write(root / "image-sets" / name / f"img{place}.jpg", place)
    _write(root / "train_data.json", [json.dumps(notes)])


def _kilogram(root):
    notes = {
        f"page1-{n}": [f"{n} with a head", f"{n} with a tail", f"{n} with a head, and a tail"]
        for n in NUMBERS
    }
    for (name, texts), number in zip(notes.items(), NUMBERS, strict=True):
        for place in range(len(texts)):
            _write(root / "train-color" / f"{name}_{place}.png", number)
    _write(root / "train_part.json", [json.dumps(notes)])


def _icca(root):
    for context in range(3):
        numbers = NUMBERS[4 * context : 4 * context + 4]
        folder = root / f"00{context}_game"
        for n in numbers:
            _write(folder / f"COCO_val2014_{n:012}.jpg", n)
        rows = [f'game,COCO_val2014_{n:012}.jpg,"{n} birds, again",True' for n in numbers * 6]
        _write(folder / f"trials_for_{folder.name}.csv", ["gameid,targetImg,msg,correct", *rows])


def _clembench(root):
    for n in NUMBERS:
        _write(root / f"resources/grid_images/{n}.png", n)
    places = ("first", "second", "third")
    games = []
    for turn in range(3):
        numbers = NUMBERS[3 * turn : 3 * turn + 3]
        game = {"target_image_name": [places[-turn]], "player_2_prompt_header": "Which?"}
        game["player_1_prompt_header"] = f"{numbers[0]} is the target.\nDescribe it."
        for player, order in ((1, numbers), (2, numbers[turn:] + numbers[:turn])):
            for place, n in zip(places, order, strict=True):
                path = f"../clembench/{root.name}/resources/grid_images/{n}.png"
                game[f"player_{player}_{place}_image"] = path
        games.append(game)
    experiments = [{"name": "grids", "game_instances": games}]
    _write(root / "in/instances.json", [json.dumps({"experiments": experiments})])


def _vision_zero(root):
    for n in (1, 3, 5):
        _write(root / f"CLEVR_{n:06}_original.png", n)
        _write(root / f"CLEVR_{n:06}_modified.png", n + 1)


def _cogen(root):
    names = [f"page1-{n}" for n in NUMBERS]
    for name, number in zip(names, NUMBERS, strict=True):
        _write(root / "square-black-imgs" / f"{name}.png", number)
    rounds = {
        str(first): {
            "speaker_context": names[first : first + 10],
            "listener_context": sorted(names[first : first + 10]),
            "gt_target": names[first],
            "chat": f"{NUMBERS[first]} it is",
        }
        for first in range(3)
    }
    _write(root / "seed_train.json", [json.dumps({"game": rounds})])


def _things(root):
    (root / "triplets").mkdir(parents=True)
    random = np.random.default_rng(0)
    np.save(root / "features.npy", random.normal(size=(30, 8)).astype(np.float32))
    for name, count in (("train_90", 450), ("test_10", 50)):
        triplets = [random.choice(30, 3, replace=False) for _ in range(count)]
        np.save(root / "triplets" / f"{name}.npy", triplets)
