import json

from tests.world import event

PAID = ("order.paid.email", "en")


async def test_an_edit_in_an_exported_folder_reaches_the_customer(world, sendonce, tmp_path):
    folder = tmp_path / "templates"
    await sendonce.text("templates", "export", folder)
    assert await sendonce.text("templates", "import", folder) == "Nothing has changed.\n"

    (folder / "en/order.paid.email.subject").write_text("Thanks for ${orderNumber}")
    (folder / "ru/order.paid.push.txt").write_text("Заказ\n{% if %}")
    assert "line 2" in await sendonce.refusal("templates", "import", folder)
    (folder / "ru/order.paid.push.txt").write_text("Заказ оплачен")
    changed = await sendonce.json("templates", "import", folder)

    assert [(each["locale"], each["version"]) for each in changed] == [("en", 2), ("ru", 2)]
    await world.start()
    await world.post(event("OrderPaid"))
    [email] = await world.mailgun.wait_for(1)
    assert email.subject == "Thanks for order-1"


async def test_a_preview_publishes_nothing(sendonce, tmp_path):
    text, sample = tmp_path / "body.txt", tmp_path / "event.json"
    text.write_text("Paid: ${amount}", "utf-8-sig")
    sample.write_text(json.dumps(event("OrderPaid", amount="19.9", currency="USD")))

    edits = ("--subject", "Thanks", "--text", text)
    tried = await sendonce.text("templates", "preview", *PAID, *edits, "--event", sample)
    assert tried == "Thanks\n\nPaid: $19.90\n"
    as_json = await sendonce.json("templates", "preview", *PAID, *edits)
    assert (as_json["content"]["subject"], as_json["errors"]) == ("Thanks", [])
    assert "line 1" in await sendonce.refusal("templates", "preview", *PAID, "--subject", "${")
    assert len(await sendonce.json("templates", "history", *PAID)) == 1


async def test_a_change_keeps_the_other_parts_and_can_be_undone(sendonce):
    shipped = await sendonce.json("templates", "show", *PAID)

    published = await sendonce.json("templates", "publish", *PAID, "--subject", "Thanks")
    assert (published["subject"], published["html"]) == ("Thanks", shipped["html"])
    assert "--yes" in await sendonce.refusal("templates", "delete", *PAID)
    await sendonce.text("templates", "delete", *PAID, "--yes")
    assert "no template" in await sendonce.refusal("templates", "show", *PAID)
    await sendonce.text("templates", "rollback", *PAID, 1)

    history = (await sendonce.text("templates", "history", *PAID)).splitlines()[1:]
    subjects = [line.split(maxsplit=5)[5] for line in history]
    assert subjects == [shipped["subject"], "(deleted)", "Thanks", shipped["subject"]]
