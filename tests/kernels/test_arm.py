"""Each CPU kernel compiles to Arm code that needs no library. The code is read, not run."""

import platform
import re

import pytest
import torch
from llvmlite import binding

import refgame as rg
from refgame import _compiler as compiler
from refgame._images.antialias import compile_resize
from refgame._kernels.cpu.code import can_stream, compile_kernel
from refgame._kernels.cpu.packed import compile_packer
from refgame._kernels.located import RowType

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1, "gray": 0.2}
OUTPUTS = {
    "plain": rg.Pixels(32, **IMAGENET),
    "float16": rg.Pixels(19, dtype=torch.float16, channels_last=True),
    "bfloat16": rg.Pixels(32, dtype=torch.bfloat16, color="gray"),
    "uint8": rg.Pixels(32, dtype=torch.uint8, channels_last=True),
    "features": RowType((2048,), torch.float32),
    "odd features": RowType((67,), torch.float16),
    "augment": rg.Pixels(19, augment=rg.Augment(crop=(0.2, 1), flip=0.5, **JITTER), **IMAGENET),
    "blur": rg.Pixels(19, augment=rg.Augment(blur=0.5)),
    "unpack": rg.Pixels(40, packed=True),
}


class Compiled(Exception):
    """Carries the assembly out, in place of code that this CPU could not run."""


@pytest.fixture(
    params=[("aarch64-unknown-linux-gnu", "generic"), ("arm64-apple-darwin", "apple-m1")],
    ids=["linux", "macos"],
)
def for_arm(request, monkeypatch):
    """Gives the assembly that a function compiles. The generic CPU lacks atomic adds."""
    triple, cpu = request.param
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()

    def emit(module, machine):
        assert "llvm.x86" not in str(module)  # First, since LLVM would end the process.
        raise Compiled(machine.emit_assembly(module))

    monkeypatch.setattr(platform, "machine", lambda: triple.split("-")[0])
    monkeypatch.setattr(compiler, "_x86_has", compiler._x86_has.__wrapped__)
    monkeypatch.setattr(binding, "get_process_triple", lambda: triple)
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(binding, "get_host_cpu_features", binding.FeatureMap)
    monkeypatch.setattr(binding, "create_mcjit_compiler", emit)

    def assembly(compile_it, *arguments):
        with pytest.raises(Compiled) as compiled:
            compile_it(*arguments)
        return str(compiled.value)

    return assembly


def calls(assembly):
    return re.findall(r"^\s*blr?\s.*", assembly, re.MULTILINE)


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_a_kernel_calls_nothing_and_publishes_its_stores(for_arm, output):
    assembly = for_arm(compile_kernel.__wrapped__, output, can_stream(output))
    assert not calls(assembly)
    # Each count of finished rows releases the stores before it, streaming ones included.
    atomics = set(re.findall(r"^\s*(ldadd\w*|lda?xr|stl?xr)\s", assembly, re.MULTILINE))
    assert atomics in ({"ldaddal"}, {"ldaxr", "stlxr"})


def test_the_packer_calls_nothing(for_arm):
    assert not calls(for_arm(compile_packer.__wrapped__, 40, 40))


@pytest.mark.parametrize("resample", ["antialias", "bicubic"])
def test_the_resize_calls_nothing(for_arm, resample):
    assert not calls(for_arm(compile_resize, resample))


def test_a_library_call_would_be_seen(for_arm):
    code = compiler.Function()
    sine = compiler._intrinsic("llvm.sin.f32", compiler.F32, code.arguments[0].load(compiler.F32))
    assert calls(for_arm(code.compile, sine.to(compiler.I64)))
