"""The tests of tests/spark again, over Spark Connect and on the oldest Spark that is supported."""

import subprocess
import sys

from tests.deployment.servers import ROOT, connect_server, environment
from tests.support.environments import spark_4_0_python

#: Between them, these make every public call that reaches Spark.
EVERY_CALL = (
    "test_backfill_spark.py::test_a_worker_names_the_bad_row_and_a_refresh_resumes",
    "test_extension.py::test_the_default_mode_creates_a_table_and_never_touches_one",
    "test_extension.py::test_sql_takes_markers_and_dataframes_and_sees_new_columns_at_once",
    "test_frames.py::test_unnamed_columns_give_the_same_rows_as_arrow",
    "test_frames.py::test_where_takes_any_spark_sql_and_columns_that_are_not_selected",
    "test_index_spark.py",
    "test_merge.py::test_the_first_clause_that_applies_wins_in_one_snapshot",
    "test_nightly.py::test_a_chain_is_refreshed_in_sparks_tasks",
    "test_publish.py",
    "test_pushdown.py::test_a_function_of_partition_columns_skips_partitions",
    "test_pushdown.py::test_an_action_fetches_only_the_groups_and_columns_of_its_query",
    "test_pushdown.py::test_a_count_fetches_nothing_and_a_limit_one_group",
    "test_pushdown.py::test_a_filter_on_the_clock_sees_one_time",
    "test_pushdown.py::test_each_use_of_a_table_gets_its_own_filter_and_columns",
    "test_source.py::test_a_catalog_table_follows_the_table_and_is_never_written_by_mistake",
    "test_source.py::test_overwrite_replaces_the_table_or_only_the_written_partitions",
    "test_sql.py::test_a_table_lives_its_whole_life_in_sql",
    "test_sql.py::test_procedures_go_by_paimons_names",
    "test_sql.py::test_the_magic_binds_notebook_variables",
    "test_streams.py::test_each_appended_row_arrives_once_across_restarts_and_replays",
    "test_update.py::test_predicate_row_id_and_backfill_updates_agree",
)
#: Connect analyses late, and carries values and errors in its own way.
CONNECT = (
    "test_extension.py::test_everything_else_reaches_spark_untouched",
    "test_extension.py::test_the_change_feed_agrees_with_changes_as_a_frame_and_as_a_stream",
    "test_merge.py::test_a_random_source_is_evaluated_once",
    "test_merge.py::test_two_source_rows_for_one_row_name_the_key",
    "test_parts.py::test_each_task_runs_alone_and_results_keep_their_order",
    "test_pushdown.py::test_it_is_a_dataframe_for_every_other_use",
    "test_pushdown.py::test_an_actions_plan_and_the_general_one_agree",
    "test_pushdown.py::test_a_sample_and_random_values_do_not_depend_on_the_rest_of_the_query",
    "test_pushdown.py::test_text_that_looks_like_a_plan_stays_text",
    "test_routes.py::test_a_char_equals_its_unpadded_text_in_statements",
    "test_routes.py::test_extending_touches_no_other_session_and_no_other_format",
    "test_routes.py::test_a_general_plan_keeps_rows_aligned_over_batches_tasks_and_deletes",
    "test_routes.py::test_on_s3_a_query_fetches_only_its_columns_and_partitions",
    "test_routes.py::test_sparks_reader_leaves_groups_with_deletes_to_the_workers",
    "test_serverless.py",
    "test_source.py::test_a_frame_is_pinned_and_options_choose_version_columns_and_rows",
    "test_source.py::test_every_spark_type_comes_back_through_each_reader",
    "test_sql.py::test_bad_statements_name_their_cause",
    "test_sql.py::test_parameters_stay_text",
    "test_sql_meaning.py::test_a_later_step_may_use_a_column_that_the_select_left_out",
    "test_sql_meaning.py::test_a_qualifier_reaches_the_table_of_its_own_database",
    "test_sql_meaning.py::test_a_view_follows_its_table_until_it_is_replaced",
    "test_sql_meaning.py::test_the_merge_builder_takes_the_users_aliases",
    "test_sql_meaning.py::test_what_is_missing_is_an_analysis_exception_too",
    "test_update.py::test_errors_are_short_and_commit_nothing",
    "test_update.py::test_subqueries_and_python_functions_see_live_rows_only",
)


def passes(python, tests, folder, **variables):
    done = subprocess.run(
        [python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={folder}/tests"]
        + [f"tests/spark/{test}" for test in sorted(tests)],
        cwd=ROOT,
        env=environment(python) | variables,
        capture_output=True,
        text=True,
        timeout=840,
    )
    assert done.returncode == 0, done.stdout[-10_000:] + done.stderr[-2000:]


def test_the_public_api_works_over_spark_connect_without_settings_or_caching(tmp_path):
    with connect_server(tmp_path) as address:
        passes(sys.executable, EVERY_CALL + CONNECT, tmp_path, SPARK_DE_TEST_REMOTE=address)


def test_the_public_api_works_on_spark_4_0(tmp_path):
    passes(spark_4_0_python(), EVERY_CALL, tmp_path)
