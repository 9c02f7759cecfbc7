from dnm_spark.progress.display import Reporter
from tests.sessions import wait_until


def test_a_log_shows_life_in_a_stage_that_never_advances(capsys, monkeypatch):
    monkeypatch.setattr("dnm_spark.progress.display._SECONDS_BETWEEN_LOG_LINES", 0.01)
    with Reporter().stage("results") as advance:
        assert wait_until(lambda: capsys.readouterr().err).startswith("results")
        advance(1, 1, "7 rows")
    assert capsys.readouterr().err.endswith(" s 7 rows\n")
