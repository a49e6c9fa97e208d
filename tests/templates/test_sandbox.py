import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sendonce.templates.problems import Faulty
from tests.templates.rendering import problem, text


def doubling(step, start="'x'"):
    return f"{{% set s = {start} %}}" + f"{{% set s = {step} %}}" * 60 + "${s ~ ''}"


def nested(body, depth=4):
    return "{% for i in range(1000) %}" * depth + body + "{% endfor %}" * depth


RUNAWAYS = [
    "${'x' * 1000000000}",
    "${[1] * 100000000}",
    "${items * 100000000}",
    "${9 ** 999999999}",
    "${range(100000000)|join}",
    "${'a\nb'|indent(2000000000)}",
    "${'%2000000000s'|format(1)}",
    "${[[1]]|tojson(indent=2000000000)}",
    "${[1]|batch(1000000000, 0)}",
    "${" + "-" * 20000 + " 1}",
    "${1" + " - 1" * 20000 + "}",
    "${" + "(" * 490 + "1" + ")" * 490 + "}",
    "{% if a %}" + "{% elif a %}" * 8000 + "{% endif %}",
    "{% if items %}" * 490 + "{% endif %}" * 490,
    "{% macro f(s) %}${f(s ~ s)}{% endmacro %}${f('x')}",
    "{% for i in items recursive %}${loop(items)}{% endfor %}",
    "{% block a %}${self.a()}${self.a()}{% endblock %}",
    "{% set s = 'x' %}" + "{% set s %}${s}${s}{% endset %}" * 60 + "${s}",
    "{% set range = dict %}" + doubling("range(a=s, b=s)"),
    nested(""),
    nested("x" * 90000),
    nested("${long}"),
    nested("${long|text(1)}", depth=2),
    "{% set s = ' \t' %}" + "{% set s = s ~ s %}" * 17 + nested("${s|text(2000)}"),
    nested("${occurredAt|date(long)}"),
    *map(
        doubling, ["s ~ s", "s + s", "s|replace('x', 'xx')", "s|replace('', s)", "'ab'|join(s) ~ s"]
    ),
    *map(doubling, ["[s, s]", "(s, s)", "s, s", "{s: s}", "1 and (s, s)", "1and(s, s)"]),
    *map(doubling, ["dict(a=s, b=s)", "s|chain(s)", "s|zip(s)", "s[s, s]", "'}' and [s, s]"]),
    doubling("s" + "|urlencode" * 90, start="'%'"),
    doubling("{'a': 1}|items ~ s ~ s"),
    doubling("s|reverse|join(s)", start="'xyz'"),
    doubling("s + s", start="items"),
]

UNDER_A_CAP = """
import json, resource, sys
from sendonce.templates.problems import Faulty
from tests.templates.rendering import text

resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for source in json.load(sys.stdin):
    try:
        print("rendered", len(text(source, items=[1, 2], long="x" * 1000)), flush=True)
    except Faulty:
        print("refused", flush=True)
"""


def test_runaway_templates_are_refused_within_a_cap_on_memory_and_time():
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP],
        input=json.dumps(RUNAWAYS),
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    outcomes = run.stdout.splitlines()
    assert run.returncode == 0, (RUNAWAYS[len(outcomes)][:200], run.stderr)
    escaped = [
        source[:200] for source, got in zip(RUNAWAYS, outcomes, strict=True) if got != "refused"
    ]
    assert escaped == []


@pytest.mark.parametrize("tag", ["include", "extends", "import", "from"])
def test_template_cannot_read_a_file(tag, tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("private")
    assert problem(f'\n{{% {tag} "{file}" %}}').line == 2


@pytest.mark.parametrize(
    "reach",
    [
        "a.items",
        "a['clear']",
        "a.__class__",
        "a['__class__']",
        "a.list.count",
        "a.list.append",
        "a.number.real",
        "a.word.format",
        "range.__globals__",
        "range['__globals__']",
        "debug",
    ],
)
def test_template_cannot_reach_python(reach):
    event = {"list": [1], "number": 1, "word": "w"}
    assert text(f"${{{reach} is defined}}", a=event) == "false"


def test_event_value_cannot_be_marked_as_html():
    assert problem("${a|safe}", a="<b>").message == "there is no `safe` filter"


PIECES = (
    "a b n items 0 1 -1 9999999999999999999 0.5 'x' '' none ~ - / // % == < in not or if else is "
    "( ) [ ] [::-1] [1:] . , : |default |length |first |last |join |reverse |items |abs |int "
    "|title |trim |replace(a,b) |truncate(length=n) |urlencode |round(n) |money |date |datetime(b) "
    "|plural(a) |text(n) |times(n) range(n) super() defined"
)


@settings(max_examples=500)
@given(
    st.sampled_from(["a", "n", "items"]),
    st.lists(st.sampled_from(PIECES.split()), max_size=4),
    st.integers(),
)
def test_any_expression_renders_or_is_refused(first, rest, n):
    with suppress(Faulty):
        shown = text(f"<${{ {first} {' '.join(rest)} }}>", a="é ü", b="y", n=n, items=[{"k": 1}, 2])
        assert (shown[0], shown[-1]) == ("<", ">")
