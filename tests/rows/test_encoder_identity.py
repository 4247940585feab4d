"""Kept features are those of the encoder that asks for them, however it was edited."""

import importlib
import random
import signal
import sys
import textwrap

import pytest
import torch
from torch import nn

import refgame as rg
from support.helpers import finish, fork_python

PIXELS = rg.Pixels(8)
PRELUDE = """
import argparse, dataclasses, enum, functools, os, pathlib, re, types, weakref
import numpy as np, torch, torch.nn.functional as F
from torch import nn

class Scale(nn.Module):
    def __init__(self, by=1):
        super().__init__()
        self.by = by
    def forward(self, x):
        return x * self.by
"""
# Each is a program that makes `model`. Putting another number for `@@` edits it.
SEEN = {
    "setting": "model = nn.Sequential(Scale(@@))",
    "constant": "model = lambda x: x * @@",
    "inner function": "model = lambda x: torch.stack([(lambda y: y * @@)(one) for one in x])",
    "global": "BY = @@; model = lambda x: x * BY",
    "helper's global": "BY = [@@]; by = lambda: BY[0]; model = lambda x: x * by()",
    "closure": "model = (lambda by: lambda x: x * by)(@@)",
    "default": "model = lambda x, by=@@: x * by",
    "keyword default": "model = lambda x, *, by=@@: x * by",
    "function's attribute": "model = lambda x: x * model.by; model.by = @@",
    "partial": "model = functools.partial(torch.mul, other=@@)",
    "bound builtin": "model = torch.tensor(@@.0).mul",
    "method": "model = Scale(@@).forward",
    "plain tensor": "model = Scale(torch.tensor(@@))",
    "buffer": "model = Scale(); del model.by; model.register_buffer('by', torch.tensor(@@), False)",
    "array": "by = np.ones(5000); by[2500] = @@; model = lambda x: x * float(by[2500])",
    "namespace": "args = argparse.Namespace(by=@@); model = lambda x: x * args.by",
    "set": "names = {'a', 'b', '@@'}; model = lambda x: x * int(min(names))",
    "pattern": "by = re.compile('@@'); model = lambda x: x * int(by.pattern)",
    "enum": "By = enum.Enum('By', {'A': @@}); model = lambda x: x * By.A.value",
    "class attribute": "model = Scale(); del model.by; Scale.by = @@",
    "property": "model = Scale(); Scale.by = property(lambda self: @@)",
    "base class": "Scale.forward = lambda self, x: x * @@; model = type('Sub', (Scale,), {})()",
    "own forward": "model = nn.Identity(); model.forward = lambda x: x * @@",
    "hook": "model = nn.Identity(); model.register_forward_hook(lambda m, i, o: o * @@)",
    "pre-hook": "model = nn.Identity(); model.register_forward_pre_hook(lambda m, i: i[0] * @@)",
    "library setting": "model = nn.Softplus(@@)",
    "decorated": "model = torch.no_grad()(lambda x: x * @@)",
    "memoised": "by = functools.lru_cache(lambda: @@); model = lambda x: x * by()",
    "weak": "inner = Scale(@@); ref = weakref.ref(inner); model = lambda x: ref()(x)",
    "own module": "own = types.ModuleType('own'); own.BY = @@; model = lambda x: x * own.BY",
    "by getattr": "m = types.ModuleType('m'); m.BY = @@; model = lambda x: x * getattr(m, 'BY')",
    "compiled": "model = torch.compile(Scale(@@), backend='eager')",
    "compiled function": "model = torch.compile(lambda x: x * @@, backend='eager')",
    "traced by fx": "model = torch.fx.symbolic_trace(Scale(@@))",
    "constructor": """
        class By:
            def __init__(self):
                self.value = @@
        model = lambda x: x * By().value
    """,
    "slots": """
        @dataclasses.dataclass(slots=True)
        class By:
            value: int
        by = By(@@)
        model = lambda x: x * by.value
    """,
    "left out of pickles": """
        class By:
            def __getstate__(self):
                return {}
        by = By()
        by.value = @@
        model = lambda x: x * by.value
    """,
    "a mode that sticks": """
        class Stuck(nn.Module):
            def train(self, mode=True):
                return self
            def forward(self, x):
                return x * (2 if self.training else 3)
        model = Stuck()
        model.training = @@ == 2
    """,
}
UNSEEN = {
    "environment": "os.environ['BY'] = '@@'; model = lambda x: x * int(os.getenv('BY'))",
    "environ": "os.environ['BY'] = '@@'; model = lambda x: x * int(os.environ['BY'])",
    "file's size": "FILE.write_text('a' * @@); model = lambda x: x * os.path.getsize(FILE)",
    "parquet": """
        import pyarrow, pyarrow.parquet as pq
        path = str(FILE)
        pq.write_table(pyarrow.table({'by': [@@]}), path)
        model = lambda x: x * pq.read_table(path)['by'][0].as_py()
    """,
    "file": "FILE.write_text('@@'); model = lambda x: x * int(FILE.read_text())",
    "weights file": "torch.save(torch.tensor(@@), FILE); model = lambda x: x * torch.load(FILE)",
    "globals": "BY = @@; model = lambda x: x * globals()['BY']",
    "eval": "BY = @@; model = lambda x: x * eval('BY')",
    "opaque": "by = memoryview(bytes([@@])); model = lambda x: x * by[0]",
}


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("BY", "")

    def build(program, number):
        names = {"__name__": "experiment", "FILE": tmp_path / "by"}
        exec(PRELUDE + textwrap.dedent(program).replace("@@", str(number)), names)
        return names["model"]

    return build


def encoded(root, model, **options):
    """How many items a new run encodes. Its features must be what the model gives."""
    catalog = rg.Catalog.open(root)
    features = rg.Features(model, PIXELS, **options)
    loader = rg.GameLoader(catalog, rg.Game(), 60, pixels=features, device="cpu")
    batch = loader.batch(0)
    images = catalog.load(PIXELS, batch.info["sender_index"], device="cpu")
    torch.testing.assert_close(batch.sender, model(images))
    return loader.stats.encoded


@pytest.mark.parametrize("edit", SEEN)
def test_an_edit_is_seen_and_an_equal_model_is_known(paired_root, build, edit):
    counts = [encoded(paired_root, build(SEEN[edit], number)) for number in (2, 3, 2)]
    assert counts == [60, 60, 0]


@pytest.mark.parametrize("edit", UNSEEN)
def test_what_cannot_be_seen_is_kept_only_under_a_name(paired_root, build, edit):
    for number in (2, 3, 3):
        with pytest.warns(rg.RefgameWarning, match="give Features a name"):
            assert encoded(paired_root, build(UNSEEN[edit], number)) == 60
    counts = [encoded(paired_root, build(UNSEEN[edit], 3), name="three") for _ in range(2)]
    assert counts == [60, 0]


def test_what_cannot_be_seen_is_not_kept_in_memory_either(paired_root, build, monkeypatch):
    catalog = rg.Catalog.open(paired_root, cache_dir=None)
    features = rg.Features(build(UNSEEN["environment"], 1), PIXELS)
    once = catalog.load(features)
    monkeypatch.setenv("BY", "2")
    assert torch.equal(catalog.load(features), 2 * once)


def test_a_name_stands_only_for_what_cannot_be_seen(paired_root, build):
    program = "by = memoryview(b'a'); inner = Scale(@@); model = lambda x: inner(x) * len(by)"
    assert [encoded(paired_root, build(program, n), name="a") for n in (2, 3, 2)] == [60, 60, 0]


def test_a_patch_to_a_library_is_seen(paired_root, monkeypatch):
    assert encoded(paired_root, nn.ReLU()) == 60
    monkeypatch.setattr(nn.functional, "relu", lambda x, inplace: x * 2)
    assert encoded(paired_root, nn.ReLU()) == 60
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x * 3)
    assert encoded(paired_root, nn.ReLU()) == 60
    with nn.modules.module.register_module_forward_hook(lambda _, __, output: output + 1):
        assert encoded(paired_root, nn.ReLU()) == 60


def test_modes_and_gradients_are_no_edit(paired_root):
    model = nn.Sequential(nn.Conv2d(3, 2, 4), nn.Flatten())
    assert encoded(paired_root, model) == 60
    model(torch.rand(2, 3, 8, 8)).sum().backward()
    assert encoded(paired_root, model.eval().requires_grad_(False)) == 0


def test_the_code_that_runs_counts_and_not_its_file(paired_root, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "own_eye.py").write_text("def look(x): return x * 2")
    module = importlib.import_module("own_eye")
    del sys.modules["own_eye"]
    (tmp_path / "own_eye.py").write_text("def look(x): return x * 3")
    assert encoded(paired_root, module.look) == 60
    assert encoded(paired_root, importlib.import_module("own_eye").look) == 60
    del sys.modules["own_eye"]
    (tmp_path / "own_eye.py").write_text("# A comment.\ndef look(x):\n    return x * 3")
    assert encoded(paired_root, importlib.import_module("own_eye").look) == 0
    del sys.modules["own_eye"]


def test_an_edit_that_changes_one_image_is_seen(catalog):
    images = catalog.load(PIXELS, device="cpu")
    odd = images[7]
    catalog.load(rg.Features(lambda x: x, PIXELS), device="cpu")

    def edited(x):
        return torch.where((x == odd).flatten(1).all(1)[:, None, None, None], -x, x)

    assert torch.equal(catalog.load(rg.Features(edited, PIXELS), device="cpu"), edited(images))


def test_subsets_by_two_encoders_do_not_mix(catalog, build):
    def encode(items, scale):
        features = rg.Features(build(SEEN["setting"], scale), PIXELS)
        return catalog.select(items).load(features, device="cpu")

    encode([i for i in range(60) if i % 5 == 2], 1)
    encode([i for i in range(60) if i % 5 != 2], 2)
    assert torch.equal(encode(range(60), 2), 2 * catalog.load(PIXELS, device="cpu"))


# Each step is a forked child, so that it can be killed without paying for Python's start again.
WORKER = """
    import ast, os, pathlib, signal, sys, textwrap, traceback
    import torch, refgame as rg
    from refgame._rows.store import Store

    torch.set_num_threads(1)
    root, plan = sys.argv[1:]
    prelude, steps = ast.literal_eval(pathlib.Path(plan).read_text())
    # What a first load imports and compiles, the children then have.
    rg.Catalog.open(root, cache_dir=None).load(rg.Features(torch.neg, rg.Pixels(8)), device="cpu")

    def run(program, items, fills, clears):
        names = {"__name__": "experiment"}
        exec(prelude + textwrap.dedent(program), names)
        fill = Store.fill

        def fill_or_stop(store, records, *arguments, **options):
            nonlocal fills
            fills -= 1
            if fills == 0 and clears:
                for path in pathlib.Path(os.environ["REFGAME_CACHE_DIR"]).glob("*.rows"):
                    path.unlink(missing_ok=True)
            elif fills == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return fill(store, records, *arguments, **options)

        Store.fill = fill_or_stop
        pixels = rg.Pixels(8)
        features = rg.Features(names["model"], pixels, batch_size=4)
        got = rg.Catalog.open(root).load(features, items, device="cpu")
        images = rg.Catalog.open(root, cache_dir=None).load(pixels, items, device="cpu")
        assert torch.allclose(got, names["model"](images))

    for step in steps:
        if not os.fork():
            try:
                run(*step)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_random_edits_with_two_processes_and_kills_give_no_stale_row(paired_root, tmp_path):
    dice = random.Random(0)
    quick = [edit for edit in SEEN if "compiled" not in edit and "fx" not in edit]
    edits = dice.sample(quick, 4)  # Few, so that steps often meet each other's rows.

    def step():
        program = SEEN[dice.choice(edits)].replace("@@", dice.choice("23"))
        items = dice.sample(range(60), dice.randint(1, 60))
        fills = dice.choice([-1, dice.randint(1, 12)])
        return program, items, fills, dice.random() < 0.3

    workers = []
    for name in "ab":
        (tmp_path / name).write_text(repr((PRELUDE, [step() for _ in range(20)])))
        workers.append(fork_python(WORKER, paired_root, tmp_path / name))
    for worker in workers:
        output, errors = finish(worker)
        assert set(map(int, output.split())) == {0, -signal.SIGKILL}, errors
        assert len(output.split()) == 20
