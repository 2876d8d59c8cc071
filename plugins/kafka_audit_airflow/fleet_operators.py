"""The operators that process all clusters: the period report and retention."""

from datetime import UTC, datetime
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from kafka_audit.model.errors import AuditError
from kafka_audit_airflow.connections import SLACK
from kafka_audit_airflow.fleet import Fleet
from kafka_audit_airflow.links import ReportLink, build_period_report_url
from kafka_audit_airflow.schedules import get_previous_period


class FleetOperator(BaseOperator):
    def __init__(self, *, fleet: Fleet, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fleet = fleet


class PeriodReportOperator(FleetOperator):
    """Stores the report on one period of `report_schedule`, and posts its digest to Slack."""

    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> str:
        until = datetime.fromtimestamp(context["dag_run"].run_after.timestamp(), UTC)
        since = until - get_previous_period(self.fleet.file_settings.report_schedule, until)
        report_url = self.fleet.open_pipeline(SLACK).publish_period_report(self.fleet.names, since, until)
        self.report_link = build_period_report_url(report_url.rpartition("/")[2])
        return report_url


class RetentionOperator(FleetOperator):
    """Applies retention to every cluster. One cluster's failure does not stop the others."""

    def execute(self, context: Context) -> None:
        pipeline, failures = self.fleet.open_pipeline(), []
        for cluster in self.fleet.names:
            try:
                self.log.info("%s: %s", cluster, pipeline.apply_retention(cluster))
            except AuditError as error:
                failures.append(f"{cluster}: {error}")
        if failures:
            raise AirflowFailException(" ".join(failures))
