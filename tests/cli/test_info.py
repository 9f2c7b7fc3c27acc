import json
import subprocess
from collections import Counter

import pytest
from places import SHARED
from sysroots import NODE, Sysroot, hybrid, x86

from membench.machine import prefetchers

CAPTURES = SHARED / "inputs/topologies"
EXPECTED = json.loads((CAPTURES / "expected.json").read_bytes()) if CAPTURES.exists() else {}


def as_json(outcome):
    assert outcome.returncode == 0, outcome.stderr
    return json.loads(outcome.stdout)


@pytest.mark.parametrize("name", EXPECTED)
def test_real_captures(cli, tmp_path, name):
    needed = ("--wildcards", "*/cpuinfo", "*devices/system/*")
    subprocess.run(["tar", "-xf", CAPTURES / f"{name}.tar.xz", "-C", tmp_path, *needed], check=True)
    info = as_json(cli("info", "--sysroot", tmp_path, "--format", "json"))
    levels = {cache["level"] for cache in info["caches"]}
    found = {
        "online_cpus": len(info["cpus"]),
        "cores": len({cpu["core"] for cpu in info["cpus"]}),
        "packages": len({cpu["package"] for cpu in info["cpus"]}),
        "node_ids": info["nodes"],
        "data_caches": {
            f"L{level}": Counter(f"{c['size_bytes'] // 1024}K" for c in info["caches"] if c["level"] == level)
            for level in levels
        },
    }
    assert found == {key: EXPECTED[name][key] for key in found}
    assert info["allowed_cpus"] == [cpu["cpu"] for cpu in info["cpus"]]


def test_each_format_of_a_hybrid(cli, tmp_path):
    root = hybrid(tmp_path / "capture").finish()
    info = as_json(cli("info", "--sysroot", root, "--format", "json"))
    assert info["cpus"][5] == {"cpu": 5, "core": 3, "package": 0, "node": 0}
    assert (2, 2 << 20, [4, 5, 6, 7]) in [(c["level"], c["size_bytes"], c["cpus"]) for c in info["caches"]]
    forwards = [next(e for e in kind["events"] if e["name"] == "xsnp_fwd") for kind in info["counters"]]
    assert [(e["code"], e["match"]) for e in forwards] == [("r04d2", "exact"), ("r20d1", "approximate")]
    rows = cli("info", "--sysroot", root, "--format", "csv").stdout.splitlines()
    assert (len(rows), rows[1].split(",")[-3:]) == (9, ["49152", "1310720", "12582912"])
    table = cli("info", "--sysroot", root).stdout
    assert "8 online (0-7), 6 cores in 1 package" in table
    assert "Counters on CPU 4-7 (event table alderlake-e)" in table


def test_a_memory_side_cache_and_reserved_pages_are_shown(cli, tmp_path):
    tree = Sysroot(tmp_path / "capture").cores([0, 1]).node(0, [0]).node(1, [1])
    tree.write({f"{NODE}/node1/memory_side_cache/index1/size": 1 << 30})
    root = tree.write({"sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages": 3}).finish()
    nodes = as_json(cli("info", "--sysroot", root, "--format", "json"))["node_details"]
    assert [node["side_cache_bytes"] for node in nodes] == [None, 1 << 30]
    table = cli("info", "--sysroot", root).stdout
    assert "Node 1 lies behind a memory-side cache of 1 GiB" in table
    assert "3 reserved of 2 MiB free" in table


def test_what_a_capture_lacks_is_shown_as_unknown_and_its_text_stays_text(cli, tmp_path):
    tree = Sysroot(tmp_path / "capture").core([0], l1="", l2=None, identity=x86("Odd\x1b[2J"))
    root = tree.write({"proc/sys/kernel/hostname": "\x1b[31mred"}).finish()
    assert as_json(cli("info", "--sysroot", root, "--format", "json"))["caches"][0]["size_bytes"] is None
    table = cli("info", "--sysroot", root).stdout
    assert "unknown" in table and "not in the event table" in table
    assert "\\x1b[31mred" in table and "\x1b" not in table


def test_this_machine(cli, machine):
    info = as_json(cli("info", "--format", "json"))
    assert tuple(info["allowed_cpus"]) == machine.allowed_cpus
    assert all(event["available"] or event["reason"] for event in info["counters"][0]["events"])
    assert machine.model_name in cli("info").stdout


def test_bad_input(cli, tmp_path):
    root = hybrid(tmp_path / "capture").finish()
    for arguments in ([root / "absent"], [root / "sys"], [root, "--check-counters"]):
        outcome = cli("info", "--sysroot", *arguments)
        assert (outcome.returncode, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)


def test_prefetchers_left_by_a_killed_run_are_reported_and_restored(cli, tmp_path):
    record = json.dumps({"boot": "", "saved": {"0": [0x42, 0]}})
    tree = Sysroot(tmp_path / "capture").core([0]).write({prefetchers.RECORD: record, "dev/cpu/0/msr": ""})
    root = tree.finish()
    (root / "dev/cpu/0/msr").write_bytes(bytes(0x1A4) + (0x6F).to_bytes(8, "little"))
    assert "--restore-prefetchers" in cli("info", "--sysroot", root).stderr
    assert (
        "restored the prefetchers of CPU 0" in cli("info", "--sysroot", root, "--restore-prefetchers").stderr
    )
    assert (root / "dev/cpu/0/msr").read_bytes()[0x1A4] == 0x42
    assert cli("info", "--sysroot", root).stderr == ""
