from benchmarks import core_gpu


def test_it_runs_at_a_tiny_size(device, capsys, monkeypatch):
    monkeypatch.setattr(core_gpu, "PROMPTS", 2)
    core_gpu.measure(device, tiny=True)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| ")][2:]
    assert len(rows) == 6 and all(float(row[1]) > 0 for row in rows)
    assert rows[0][2] == rows[1][3] == "1.00"
