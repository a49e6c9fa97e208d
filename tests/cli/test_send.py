import asyncio
import json
import signal
import sys

from tests.world import environment, event


def lines(*events):
    return "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in events)


async def test_a_file_given_twice_sends_each_fact_once(world, sendonce, tmp_path):
    file = tmp_path / "events.jsonl"
    file.write_text(lines(event(eventId="e-1"), event(eventId="e-2"), event("OrderCreated")))

    first = await sendonce("send", file)
    second = await sendonce.json("send", file)
    await world.start()
    await world.idle()

    assert [line.split()[:3] for line in first.out.splitlines()] == [
        ["accepted", "events.jsonl:1", "e-1"],
        ["duplicate", "events.jsonl:2", "e-2"],
        ["ignored", "events.jsonl:3", "-"],
    ]
    assert (first.code, first.err) == (0, "3 events: 1 accepted, 1 duplicate, 1 ignored.\n")
    assert [each["outcome"] for each in second["results"]] == ["duplicate", "duplicate", "ignored"]
    assert (world.mailgun.count, world.fcm.count) == (1, 1)


async def test_a_broken_line_fails_the_command_and_holds_up_no_other(sendonce, tmp_path):
    events = [event(order=f"order-{number}") for number in range(2100)]
    file = tmp_path / "events.jsonl"
    file.write_text(lines(*events[:1500], '{"type": ', *events[1500:]))

    finished = await sendonce("send", file, "--json")

    results = json.loads(finished.out)["results"]
    assert [each["position"] for each in results] == [f"events.jsonl:{n}" for n in range(1, 2102)]
    assert results[1500]["reason"].startswith("not JSON")
    assert (finished.code, finished.err) == (1, "2,101 events: 2,100 accepted, 1 rejected.\n")


async def test_a_file_that_cannot_be_read_is_named_and_stores_nothing(world, sendonce, tmp_path):
    cut = tmp_path / "cut.json"
    cut.write_text(json.dumps([event(), event()], indent=1)[:-20])

    assert "nowhere.json: No such file" in await sendonce.refusal("send", "nowhere.json")
    assert "Is a directory" in await sendonce.refusal("send", tmp_path)
    assert "cut.json: not JSON" in await sendonce.refusal("send", cut)
    assert not await world.sql("SELECT FROM processed_events")


async def test_a_slow_pipe_is_stored_as_it_comes_and_ctrl_c_ends_the_wait(world):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "sendonce", "send", "-"),
        env=environment(world.given()),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
    )
    process.stdin.write(lines(event()).encode())

    assert (await process.stdout.readline()).split()[:2] == [b"accepted", b"stdin:1"]
    assert len(await world.sql("SELECT FROM processed_events")) == 1
    process.send_signal(signal.SIGINT)
    assert await process.wait() == 130
    assert (await process.stderr.read()).startswith(b"Stopped after 1 event: 1 accepted.")
    process.stdin.close()
