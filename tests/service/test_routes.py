"""What the routes accept and refuse, at a real server."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bandits import Bandit, Contextual, Hierarchical, Segment, SegmentedBandit, Thompson

from .server import Server

BIG = 2**63 + 1
TOKEN = "a secret"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    Bandit(Contextual(), list("abcde")).save(folder / "policy.bandit")
    Bandit(Contextual(), [np.int64(1), 2, BIG], reward_scale=100).save(folder / "numbers.bandit")
    Bandit(Hierarchical(), list("abc"), dict.fromkeys("abc", "old")).save(folder / "clustered.bandit")
    segments = [Segment("phones", [{"column": "device", "equals": "phone"}]), Segment("others", [])]
    held = SegmentedBandit(segments, [Bandit(Thompson(), list("abc"))] * 2).hold_out(0.5)
    held.save(folder / "held.bandit")
    files = ["policy.bandit", "shop=numbers.bandit", "clustered.bandit", "held.bandit"]
    with Server(folder, *files, token=TOKEN) as server:
        yield server


def logged(server, name):
    [path] = (server.folder / "tlbandit-logs" / name).glob("*.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_page_keeps_to_its_request_and_is_logged_with_it(server):
    among = [{"item": item, "score": score} for item, score in zip("abcd", [4, 3, 2, 1], strict=True)]
    page = server.decide(k=5, among=among, exclude=["b"], history=["e"], visitor={"user": BIG, "geo": {"city": "Oslo"}})
    assert sorted(decision["item"] for decision in page) == list("acd")
    assert [decision["position"] for decision in page] == [1, 2, 3]
    first = next(line for line in logged(server, "policy") if line["decision_id"] == page[0]["id"])
    assert (first["user"], first["history"], first["geo"]) == (BIG, ["e"], {"city": "Oslo"})
    assert json.loads(first["among_features"]) == {"score": [4, 3, 2, 1]}
    assert [server.reward(page[0]).body["counted"] for _ in range(2)] == [True, False]
    assert server.call("POST", "/v1/bandits/policy/decide", headers={"Content-Type": None}).status == 200


def test_ids_keep_their_type_and_amounts_their_size(server):
    assert {decision["item"] for decision in server.decide("shop", k=3)} == {1, 2, BIG}
    [decision] = server.decide("shop", among={str(BIG): {"score": 1}})
    assert decision["item"] == BIG and server.reward(decision, "shop", reward=249).status == 200
    assert logged(server, "shop")[-1]["reward"] == 249
    assert server.reward(decision | {"item": str(BIG)}, "shop", reward=300).status == 422
    assert server.call("PUT", "/v1/bandits/shop/items/77").status == 204
    assert server.decide("shop", among=[77])[0]["item"] == 77
    assert server.call("DELETE", "/v1/bandits/shop/items/77").status == 204
    assert server.call("POST", "/v1/bandits/shop/decide", {"among": [77]}).status == 422


def test_changes_to_the_catalogue(server):
    def put(item, **body):
        return server.call("PUT", f"/v1/bandits/clustered/items/{item}", body).status

    assert [put("new"), put("x/%C3%A9", cluster="new"), put("a", cluster="new"), put("b")] == [422, 204, 204, 204]
    assert server.decide("clustered", among=["x/é"])[0]["item"] == "x/é"


def test_scores_that_a_policy_cannot_use_are_reported_as_a_line_of_the_servers_log(server):
    server.decide("clustered", among={"c": 0.9})
    assert re.search(r"WARNING worker \d+: hierarchical cannot use the candidates' scores", server.output)
    assert "UserWarning" not in server.output


def test_a_holdout_and_segments(server):
    pages = [server.decide("held", among=list("cab"), visitor={"user": user, "device": "phone"}) for user in range(30)]
    assert {page[0]["item"] for page in pages if page[0]["variant"] == "control"} == {"c"}
    assert all(server.reward(page[0], "held").body["counted"] for page in pages)
    assert "needs the user's ID" in server.call("POST", "/v1/bandits/held/decide", {"among": ["a"]}).body["detail"]


def test_a_reward_needs_an_id_that_was_issued_for_its_item_by_that_bandit(server):
    [decision] = server.decide(among=["a"])
    [foreign] = server.decide("clustered", among=["a"])
    for wrong in ({"id": "mine"}, {"id": decision["id"][:-2]}, {"id": foreign["id"]}, {"item": "b"}, {"reward": 249}):
        assert server.reward(decision, **wrong).status == 422
    assert server.reward(decision).body == {"counted": True}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"amongst": ["a"]}, 422, "unknown field 'amongst'"),
        ({"k": "2"}, 422, "k: "),
        ({"k": True}, 422, "k: "),
        ({"k": 101}, 422, "k: Input should be less than or equal to 100"),
        ({"among": ["a", 1.5]}, 422, "among.1"),
        ({"among": [{"score": 1}]}, 422, "among.0.item: Field required"),
        ({"among": ["a"] * 10_001}, 422, "at most 10000"),
        ({"among": []}, 422, "no item is eligible"),
        ({"visitor": {"a": {"b": {"c": 1}}}}, 422, "visitor.a.b"),
        ({"visitor": dict.fromkeys(map(str, range(201)))}, 422, "at most 200"),
        ('{"among": {"a": NaN}}', 422, '"a": NaN'),
        ('{"visitor": {"a": "\\ud83d"}}', 422, "not valid JSON"),
        ('{"visitor": ' + "[" * 100_000, 422, "not valid JSON"),
        (b"\xff\xfe", 422, "not valid JSON"),
        ([], 422, "the body must be a JSON object"),
        ({"among": {"a": "0.8"}}, 422, "from each ID to a number"),
        (" " * 1_000_001, 413, "1,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_refused_with_its_cause(server, body, status, words):
    reply = server.call("POST", "/v1/bandits/policy/decide", body)
    assert reply.status == status and words in reply.body["detail"], reply.body


def test_a_long_body_without_a_length_a_wrong_type_and_a_wrong_name(server):
    assert server.call("POST", "/v1/bandits/policy/decide", iter([b" " * 100_000] * 11)).status == 413
    assert server.call("POST", "/v1/bandits/policy/decide", "{}", {"Content-Type": "text/plain"}).status == 415
    assert "the bandits are policy, shop" in server.call("POST", "/v1/bandits/home/decide").body["detail"]


def test_everything_but_the_health_check_needs_the_token(server):
    password = {"Authorization": "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()}
    routes = [("GET", path) for path in ("/", "/metrics", "/openapi.json", "/nowhere", "/health/../metrics")]
    routes += [("POST", "/v1/bandits/policy/decide"), ("DELETE", "/v1/bandits/policy/items/a")]
    for method, path in routes:
        for authorization in (None, "Bearer wrong", "Bearer ", TOKEN, "Basic é"):
            assert server.call(method, path, headers={"Authorization": authorization}).status == 401
        assert server.call(method, path, headers=password).status == (200 if path == "/" else 401)
    assert server.call("GET", "/health", headers={"Authorization": None}).body["state"] == "ok"


def test_no_request_that_the_description_suggests_gives_a_server_error(server, tmp_path):
    description = server.call("GET", "/openapi.json").body
    decide = description["paths"]["/v1/bandits/{name}/decide"]["post"]
    assert decide["operationId"] == "decide" and description["security"] == [{"token": []}]
    assert decide["responses"]["200"]["content"]["application/json"]["schema"] == {
        "$ref": "#/components/schemas/DecideReply"
    }
    for path, methods in description["paths"].items():
        for parameter in (parameter for method in methods.values() for parameter in method.get("parameters", ())):
            if parameter["name"] == "name" and "bandits" in path:
                parameter["schema"]["enum"] = ["policy", "shop", "clustered", "held"]
    (tmp_path / "openapi.json").write_text(json.dumps(description))
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        "openapi.json",
        "--url",
        server.url,
        "--seed",
        "0",
    ]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", checks, "--max-examples", "60"]
    command += ["--phases", "coverage,fuzzing", "--include-path-regex", "bandits", "--generation-database", "none"]
    command += ["--suppress-health-check", "all"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and int(re.search(r"(\d+) generated", result.stdout)[1]) > 200, result.stdout[-4_000:]
    assert [server.call("GET", path).status for path in ("/", "/metrics")] == [200, 200]


def test_without_a_token_no_web_page_can_drive_it_and_no_other_machine_reach_it(cli, tmp_path):
    Bandit(Thompson(), list("ab")).save("policy.bandit")
    status, _, errors = cli("serve", "policy.bandit", "--host", "service.invalid")
    assert status == 2 and "TLBANDIT_TOKEN" in errors and not Path("tlbandit.sqlite").exists()
    with Server(tmp_path, "policy.bandit") as server:
        for headers in ({"Origin": "https://example.invalid"}, {"Origin": "null"}, {"Host": "rebound.invalid:8000"}):
            for method, path in (
                ("POST", "/v1/bandits/policy/decide"),
                ("GET", "/"),
                ("OPTIONS", "/v1/bandits/policy/items/a"),
            ):
                assert server.call(method, path, headers=headers).status == 403
        assert server.call("POST", "/v1/bandits/policy/decide", headers={"Host": "localhost:1"}).status == 200
        assert server.metrics()["impressions_total"] == 1
        assert "cannot listen" in cli("serve", "policy.bandit", "--port", server.port)[2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.bandit"], "missing.bandit"),
        (["policy.bandit", "other/policy.bandit"], "two bandits are called 'policy'"),
        (["../up=policy.bandit"], "cannot be a bandit's name"),
        (["tuples.bandit"], "text or a whole number"),
        (["policy.bandit", "--hold-out", "10"], "below 1"),
        (["policy.bandit", "--store", "nowhere/counts.sqlite"], "a folder that exists"),
    ],
)
def test_what_cannot_be_served_is_refused_before_any_worker_starts(cli, arguments, words):
    Bandit(Thompson(), ["a"]).save("policy.bandit")
    Bandit(Thompson(), [(1, 2)]).save("tuples.bandit")
    status, _, errors = cli("serve", *arguments)
    assert status == 2 and words in errors


@pytest.mark.parametrize("policy", ["Contextual()", "Hierarchical()", "Thompson(half_life=500)"])
def test_no_kernel_is_left_to_compile_once_a_worker_is_ready(policy, tmp_path):
    program = """
import gc, random, warnings
from pathlib import Path
from numba.core.dispatcher import Dispatcher
from bandits import *
from bandits.service.placement import Placement
from bandits.service.settings import ServiceSettings
warnings.simplefilter("ignore")

def compiled():
    kernels = [each for each in gc.get_objects() if isinstance(each, Dispatcher)]
    return {(kernel.__name__, len(kernel.overloads)) for kernel in kernels if kernel.overloads}

settings = ServiceSettings({"p": Path("p.bandit")}, "store.sqlite", Path("logs"))
bandit = Placement("p", settings).bandit
before = compiled()
other = Bandit.load("p.bandit").share("store.sqlite", "p")
random.seed(0)
for visit in range(4_000):
    worker = (bandit, other)[visit % 2]
    items = random.sample(range(100), 20)
    among = random.choice([None, items, {item: {"score": random.random(), "kind": str(item % 3)} for item in items}])
    visitor = {"device": random.choice("abc"), "age": random.random()}
    for decision in worker.decide_many(random.choice([1, 4]), among, items[:2], visitor, items[:visit % 20]):
        if random.random() < 0.1:
            worker.click(decision.id, decision.item)
    if visit % 500 == 0:
        worker.add(1_000 + visit, visit, {"price": visit})
        worker.move(visit // 500, "moved")
        worker.remove(500 + visit)
        bandit.sync(), other.sync()
print(sorted(compiled() - before))
"""
    create = f"from bandits import *; Bandit({policy}, range(100), {{n: n % 5 for n in range(100)}}).save('p.bandit')"
    subprocess.run([sys.executable, "-c", create], cwd=tmp_path, check=True)
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip() == "[]"


def test_the_manuals_calls(tmp_path):
    if not (shutil.which("curl") and shutil.which("node")):
        pytest.skip("no curl or no node on PATH")
    Bandit(Contextual(), ["alien", "heat", "fargo"]).save(tmp_path / "policy.bandit")
    manual = (Path(__file__).parents[2] / "docs/service.md").read_text()
    programs = {"console": ["bash", "-e"], "js": ["node", "--input-type=module"]}
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    with Server(tmp_path, "policy.bandit", "--hold-out", 0.1) as server:
        for language, text in re.findall(r"^```(console|js)\n(.*?)^```", manual, re.MULTILINE | re.DOTALL):
            text = text.replace("http://127.0.0.1:8000", server.url)
            subprocess.run(programs[language], input=text, text=True, check=True, env=environment)
        metrics = server.metrics()
    assert (metrics["impressions_total"], metrics["reward_total"], metrics["items"]) == (4, 1, 3)
