import logging

from dnm_spark.progress.display import Reporter
from tests.sessions import wait_until


def test_a_log_shows_life_in_a_stage_that_never_advances(capsys, monkeypatch):
    monkeypatch.setattr("dnm_spark.progress.display._SECONDS_BETWEEN_LOG_LINES", 0.01)
    with Reporter().stage("results") as advance:
        assert wait_until(lambda: capsys.readouterr().err).startswith("results")
        advance(1, 1, "7 rows")
    assert capsys.readouterr().err.endswith(" s 7 rows\n")


def test_an_application_that_logs_at_info_gets_the_lines_in_place_of_stderr(capsys, caplog):
    caplog.set_level(logging.INFO)
    Reporter().info("100% of %s")
    Reporter(quiet=True).info("quiet")
    assert caplog.record_tuples == [("dnm_spark", logging.INFO, "100% of %s")]
    assert capsys.readouterr().err == ""


def test_a_higher_level_for_our_logger_silences_it(capsys, caplog):
    caplog.set_level(logging.WARNING, "dnm_spark")
    with Reporter().stage("map"):
        pass
    assert (caplog.records, capsys.readouterr().err) == ([], "")
