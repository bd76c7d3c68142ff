from pathlib import Path

import pytest

from priorwatch.config import load_config
from priorwatch.errors import InputError


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        (tmp_path / "c.toml").write_bytes(text.encode())
        return load_config(tmp_path / "c.toml", overrides)

    return load


def test_flags_win_over_the_file_and_leave_its_other_keys(load):
    config = load('[input]\nscore = "a"\nlabel = "y"', {"input": {"score": "b"}})
    assert (config.input.score, config.input.label) == ("b", "y")


def test_cost_flags_replace_a_matrix(load):
    config = load("[costs.matrix]\na = {0 = 0, 1 = 5}\nb = {0 = 1, 1 = 0}", {"costs": {"fn": "9"}})
    assert (config.costs.matrix, config.costs.fn.constant) == (None, 9)


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load('reference = "r.csv"\n[models.a]\nreference = "/b.json"')
    assert Path(config.reference) == tmp_path / "r.csv"
    assert config.models["a"].reference == "/b.json"


def test_a_hooks_program_is_relative_to_the_file_unless_it_is_a_bare_name(load, tmp_path):
    hook = '[[hooks]]\ntype = "command"\ncommand = ["%s", "./a"]\n'
    local, bare = load(hook % "./notify" + hook % "notify").hooks
    assert (local.command, bare.command) == ([f"{tmp_path}/notify", "./a"], ["notify", "./a"])


def test_the_file_takes_the_spellings_that_flags_take(load):
    config = load('input.delimiter = "tab"\nlimits.review_capacity = "15%"')
    assert (config.input.delimiter, config.limits.review_capacity) == ("\t", 0.15)


def test_a_file_saved_on_windows_is_read(load):
    assert load("\ufeff[limits]\r\nshadow = true\r\n").limits.shadow


def test_secrets_come_from_the_environment_and_stay_out_of_errors(load, monkeypatch):
    monkeypatch.setenv("PRIORWATCH_KAFKA_PASSWORD", "hunter2")
    config = load('[kafka]\nsasl = "PLAIN"\nusername = "u"')
    assert config.kafka.password.get_secret_value() == "hunter2"
    with pytest.raises(InputError) as error:
        load('[kafka]\nsasl = "PLAIN"\npasword = "hunter2"')
    assert "hunter2" not in f"{error.value}{config!r}"


@pytest.mark.parametrize(
    "text, message",
    [
        (
            "[monitor]\nfalse_alarm = 1",
            "monitor.false_alarm: unknown setting, did you mean false_alarms",
        ),
        ("[models.a.limits]\nshaddow = true", "did you mean shadow"),
        ('[[hooks]]\ntype = "slack"\nURL = "x"', "hooks.0.URL: unknown setting, did you mean url"),
        ("[limits]\nreview_capacity = 5", "limits.review_capacity: .* 1"),
        ("training_prior = 2", "training_prior: expected a share"),
        ('[input]\ntimezone = "Mars/Base"', "input.timezone"),
        ("input = 3", "input: expected a table"),
        ("shadow = true", "did you mean limits.shadow"),
        ('[costs]\nreference = "r.csv"', "did you mean reference at the top"),
        ('[hooks]\ntype = "slack"', r"\[\[hooks\]\]"),
        ("[labels]\ndelay = -1", "labels.delay: expected a number of rows"),
        ("[limits]\nmax_prior = { 1 = 0 }", "limits.max_prior.1: .* greater than 0"),
        ("[limits]\nreview_capacity = true", "expected a number"),
        ('[input]\ntime_format = "%F %T"', "input.time_format"),
        ("[input\n", "c.toml: not valid TOML.*line 1"),
    ],
)
def test_a_wrong_setting_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    "properties",
    [
        {"acks": 1},
        {"isolation_level": "x"},
        {"topic": {"auto.offset.reset": "x"}},
        {"group.id": "g"},
    ],
)
def test_client_properties_that_would_break_delivery_are_refused(properties):
    with pytest.raises(
        InputError, match=r"kafka.properties: .*(cannot be changed|set kafka.group)"
    ):
        load_config(None, {"kafka": {"properties": properties}})
