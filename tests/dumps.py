"""PostgreSQL's own backup programs, on a test's database."""

import asyncio

from sendonce.embedded import binaries


async def _run(world, program, *options, input=None):
    [(version,)] = await world.sql("SHOW server_version_num")
    process = await asyncio.create_subprocess_exec(
        *(binaries.find(int(version) // 10000) / program, "-d", world.database_url, *options),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate(input)
    assert process.returncode == 0
    return output


async def dump(world, format="custom"):
    return await _run(world, "pg_dump", f"--format={format}")


async def restore(world, backup):
    await _run(world, "pg_restore", "--clean", "--single-transaction", input=backup)
    await world._db.expire_connections()  # They remember types that are gone.
