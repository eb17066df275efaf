from tests.support.bench import by_task, run_bench, task


async def test_only_a_real_change_in_a_commands_output_is_a_stray(tmp_path):
    output = tmp_path / "output.txt"
    steps = f"test: {{run: cat {output}}}, explain: {{needs: test, prompt: '{{{{ test }}}}'}}"
    (tmp_path / "flow.yaml").write_text(f"steps: {{{steps}}}")
    output.write_text("1 failed in 0.12s")
    run = await run_bench(tmp_path, tasks := [task("t", flow="flow.yaml")])
    for out, text in (("same", "1 failed in 0.31s"), ("other", "2 failed in 0.12s")):
        output.write_text(text)
        trial = by_task(await run_bench(tmp_path, tasks, replay=run.path, out=out))["t"]
        assert (trial.outcome, bool(trial.strayed)) == ("passed", out == "other")
