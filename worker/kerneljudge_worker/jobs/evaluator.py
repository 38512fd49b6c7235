"""The path from a job to its result: the judge, then the host check."""

from kerneljudge.models.worker_protocol import WorkerResult
from kerneljudge_worker.evaluation.judge import Judge
from kerneljudge_worker.evaluation.task import Task
from kerneljudge_worker.jobs.health import HealthMonitor


class JobEvaluator:
    """The job loop's source of results. It gives only those that the host's state cannot have caused."""

    def __init__(self, judge: Judge, health: HealthMonitor) -> None:
        self._judge = judge
        self._health = health

    def evaluate(self, task: Task) -> WorkerResult:
        """Return the task's result.

        Raises `Unhealthy` in place of a verdict or an error that the host may have caused.
        """
        host_check = self._health.host_check
        with self._health.backing_off_on_failure(task):
            with host_check.monitoring() as shortages:
                result = self._judge.evaluate(task)
                self._health.rule_out_foreign_processes(result)
            return host_check.confirm(result, shortages)
