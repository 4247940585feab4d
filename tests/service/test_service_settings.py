import sys

import pytest

from refgame import OptionError
from refgame_service.main import main
from refgame_service.settings import read_settings


def test_flags_arrive_as_typed():
    flags = ["a=x,y", 'b=["z', "--pixels", "96x128,fit=pad", "--pix=8", "--cache-dir", "none"]
    settings = read_settings([*flags, "--max-req", "2KiB"])
    assert settings.datasets == {"a": "x,y", "b": '["z'}
    assert settings.pixels == ["96x128,fit=pad", "8"]
    assert (settings.cache_dir, settings.max_request) == ("none", 2048)


@pytest.mark.parametrize(
    ("text", "is_on"), [("Yes", True), ("1", True), ("on", False), ("", False)]
)
def test_a_switchs_spellings(monkeypatch, text, is_on):
    monkeypatch.setenv("REFGAME_SERVE_ALLOW_UNAUTHENTICATED", text)
    assert read_settings([]).allow_unauthenticated is is_on


def test_a_bad_number_is_a_usage_error(monkeypatch, capsys):
    monkeypatch.setenv("REFGAME_SERVE_PORT", "http")
    with pytest.raises(SystemExit, match="2"):
        read_settings([])
    assert "--port: Input should be a valid integer" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--image-column", "--box-format"])
def test_a_flag_without_its_data_set_is_told_its_form(flag):
    with pytest.raises(OptionError, match=f"{flag} takes NAME=VALUE"):
        read_settings([flag, "xywh"])


def test_the_token_is_no_setting(monkeypatch):
    monkeypatch.setenv("REFGAME_TOKEN", "secret")
    assert "secret" not in read_settings([]).model_dump_json()


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pydantic_settings", None)
    monkeypatch.delitem(sys.modules, "refgame_service.settings")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main([]) == 1
    assert capsys.readouterr().err == "error: the service needs refgame's extra `service`\n"
