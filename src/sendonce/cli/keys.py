"""`sendonce keys`."""

from typing import TYPE_CHECKING

from sendonce.cli.backups import embedded_settings
from sendonce.cli.groups import group
from sendonce.cli.output import Json, actor, print_json, print_table, report
from sendonce.cli.running import Config, UnreadConfig, with_ledger

if TYPE_CHECKING:
    from sendonce.ledger import Ledger
    from sendonce.ledger.privacy.rotation import Key

app = group("Show and rotate the encryption keys.")


@app.command("list")
def list_keys(as_json: Json = False, config: Config = None) -> None:
    """Show how far a rotation has come, and which keys may go."""
    from sendonce.ledger.privacy import rotation

    keys = with_ledger(config, rotation.keys)
    if as_json:
        print_json({"items": keys})
    else:
        rows = [(key.position, key.id, key.state, _advice(key)) for key in keys]
        print_table(["position", "id", "state", "advice"], rows)


def _advice(key: "Key") -> str:
    if key.state == "sealing":
        return "Keep it."
    if key.progress is not None:
        return f"Keep it. `serve` is {key.progress:.0%} through a pass over the data."
    if key.state == "resting":
        return "Keep it. A pass begins a minute after its last use."
    if key.position == 1:
        return f"It takes over once all processes list it; {key.lacked_by} do not yet."
    return "Nothing is sealed with it. It may go, but older backups need it."


@app.command()
def generate(as_json: Json = False, _config: UnreadConfig = None) -> None:
    """Print a new key, for `encryption_keys`."""
    from sendonce import crypto

    key = crypto.new_key()
    report({"key": key}, as_json, key)


@app.command()
def add(as_json: Json = False, config: Config = None) -> None:
    """Put a new key first in the embedded database's file of keys."""
    from sendonce import db
    from sendonce.embedded import keys
    from sendonce.ledger import processes
    from sendonce.model import Conflict

    given = embedded_settings(config, "put one from `sendonce keys generate` in encryption_keys")

    async def add_to_file(ledger: "Ledger") -> None:
        if given.encryption_keys:
            raise Conflict("Your keys are in encryption_keys; add one from `keys generate` there.")
        assert ledger.settings.data_dir
        async with db.transaction(ledger.pool) as connection:
            # The lock keeps two of these commands from overwriting each other's key.
            await processes.lock(connection)
            await db.audit(connection, actor(), "key.add", "keys")
            keys.add(file := ledger.settings.data_dir / "encryption_keys")
        said = f"Added a key to {file}. Back that file up, and restart `sendonce serve`."
        report({"file": str(file)}, as_json, said)

    with_ledger(config, add_to_file)
