"""Which YAML files the plugin takes for specs."""

import itertools
import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from verifier.testing.recognising import Likeness, is_spec, likeness

HEAD = "model: policy.onnx\ninputs:\n  vm: {range: [0.9, 1.1], unit: pu}\noutputs: [q]\n"
SPEC = HEAD + "properties:\n  - name: absorbs\n    when: vm >= 1.05\n    then: q <= 0\n"
BARE = HEAD + "properties:\n  - q <= 0\n"
DATA = YAML(typ="safe").load(SPEC)
FLEET = "policies:\n- model: a.onnx\n  inputs: {vm_1: }\n  outputs: [q]\nplant: {grid: {file: grid.json}}\n"
SPECS = [
    FLEET + "properties: [q <= 1]\n",
    FLEET + "properties:\n- at_rest: vm_1 <= 1.05\n",
    json.dumps({"policies": [{"model": "a.onnx", "inputs": {"x": [0, 1]}}], "properties": ["q <= 1"]}),
    SPEC,
    BARE,
    "# a comment\n---\n" + SPEC,
    "%YAML 1.2\n--- " + json.dumps(DATA),
    json.dumps(DATA, indent=2),
    json.dumps(DATA | {"properties": []}),
    re.sub(r"(?m)^", "  ", SPEC),
    "  " + SPEC,
    SPEC.replace("\nproperties", "\n properties"),
    SPEC.replace("\nproperties", "\n    properties"),
    SPEC.replace("  ", "\t"),
    SPEC.replace("  ", "\N{NO-BREAK SPACE}" * 2),
    SPEC.replace("\n", "\r"),
    SPEC.replace("properties:", "properties"),
    SPEC.replace("properties:\n", ""),
    SPEC.replace("then", "than"),
    SPEC.replace("<=", "\N{LESS-THAN OR EQUAL TO}"),
    SPEC.replace("q <= 0", "\n      - q <= 0"),
    SPEC.replace("q <= 0", ">\n      q <= 0"),
    SPEC.replace("policy.onnx", "policy.onx"),
    SPEC.replace("policy.onnx", "tree.json"),
    SPEC.replace("model: policy.onnx\n", ""),
    SPEC.replace("1.1]", "1.1"),
    SPEC.upper(),
    f"<<<<<<< HEAD\n{SPEC}=======\n{BARE}>>>>>>> other\n",
    SPEC.replace("model", "network").replace("inputs", "states").replace("properties", "checks"),
    HEAD + "properties:\n  - max_jump: {q: 0.1}\n",
    "model: a.onnx\ninputs: {mode: {values: [0, 1, 2]}}\nproperties: [y0 <= 1]\n",
    *(
        text.replace(f"{key}:", f"{wrong}:")
        for text in (SPEC, BARE, HEAD + "properties: []\n")
        for key, wrongs in {
            "model": ["modle", "network", "Model"],
            "inputs": ["input", "observations"],
            "properties": ["propertes", "property", "requirements", "safety-rules", "my checks"],
        }.items()
        for wrong in wrongs
    ),
    *(
        HEAD.replace(" policy.onnx", model) + f"properties:{empty}\n"
        for model in (" a.onnx", "\n  output: mean\n  file: a.onnx", " {file: a.onnx}", r" C:\models\a.onnx")
        for empty in ("", " []", " {}", " null", "\n  # - then: q <= 0")
    ),
]
OTHERS = [
    "policies:\n- model: gpt\n  inputs: [text]\nproperties:\n- version >= 2\n",
    "",
    "{[",
    "services: {}\n",
    "name: action\ninputs:\n  model: {default: a.onnx}\n  properties: {}\n",
    "name: action\ninputs:\n  a: {}\noutputs: {}\nruns:\n  steps:\n  - run: if a > 1; then b a.onnx; fi\n",
    "type: object\nproperties:\n  model: {default: a.onnx}\nif: {}\nthen:\n  required: [inputs]\n",
    "on: push\njobs:\n  a:\n    steps:\n    - run: |\n" + re.sub(r"(?m)^", " " * 8, SPEC),
    "kind: ConfigMap\ndata:\n  spec.yaml: |\n" + re.sub(r"(?m)^", " " * 4, SPEC),
    "{{- if .Values.on }}\nmodel: {{ .Values.model }}.onnx\ninputs: {{ .Values.inputs }}\nproperties:\n",
    "model: fraud\ninputs: [amount]\nrules:\n  - when: amount > 5\n    then: block\n",
    "model: net.onnx\ninputs: [data.csv]\ngates:\n  - accuracy >= 0.9\n",
    "model: net.onnx\ninputs: {x: [1, 4]}\nepochs: 3\nrequirements:\n  - torch>=2.0\n",
    "model: net.onnx\ninputs: {x: [1, 4]}\nrequirements:\n  - torch>=2.0\n",
    *(
        f"model: {model}\ninputs: {inputs}\nproperties: {properties}\n{more}"
        for model, inputs, properties, more in itertools.product(
            ["bert", "net.onnx", "config.json"],
            ["[text]", "data/train.json", "{image: [1, 3, 224, 224]}", "{obs: [1, 4]}"],
            ["{size: 3}", "[fast, small]", "\n  retry:\n    always: true"],
            ["", "schedule: daily\nowner: me\n"],
        )
    ),
]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "file.yaml"

    return save


def test_a_spec_is_recognised_however_it_is_broken_or_saved(saved):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"):
        assert [text for text in SPECS if not is_spec(saved(text, encoding), False)] == []
    assert is_spec(saved(SPEC.replace("\n", "\r\n").replace("pu", "°C"), "cp1252"), False)


def test_other_yaml_is_not_a_spec(saved):
    assert [text for text in OTHERS if is_spec(saved(text), False)] == []


def test_a_file_without_claims_is_left_to_the_loader(saved):
    for text in (HEAD, HEAD + "properties:\n  - name: to do\n", "model: a.onnx\ninputs: {x: 0}\n"):
        assert likeness(saved(text), False) is Likeness.DOUBTFUL


def test_two_keys_are_enough_on_the_command_line(saved):
    assert is_spec(saved("model: bert\ninputs: [text]\n"), True)
    assert not is_spec(saved("services: {}\n"), True)


def test_the_example_specs_are_recognised():
    specs = [*(Path(__file__).parents[2] / "specs").glob("*.yaml")]
    assert specs
    assert [path.name for path in specs if not is_spec(path, False)] == []


@pytest.mark.parametrize("unit", [" ", "\n", "a", "a: 1\n", "then: ", "[1", "{a:", "\x00\xff", "file: "])
def test_a_huge_file_is_passed_over(saved, unit):
    assert not is_spec(saved("model: x\ninputs: y\nproperties:\n  " + unit * 2_000_000), False)
