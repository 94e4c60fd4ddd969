"""Checkout on Temporal, with ordinary and with local activities. Arguments: SERVER RUNS."""

import asyncio
import contextlib
import functools
import json
import sys
from collections.abc import Awaitable
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.method import perform, saga_by_hand
from benchmarks.timing import Result, Timer, concurrently

QUEUE = "checkout"
IN_FLIGHT = 50


class Refused(ApplicationError):
    def __init__(self, message: str) -> None:
        super().__init__(message, non_retryable=True)


@activity.defn
async def step(name: str, order: int) -> str:
    return perform(name, order, Refused)


@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, order: int, local: bool) -> str:
        call = workflow.execute_local_activity if local else workflow.execute_activity

        def do(name: str) -> Awaitable[str]:
            timeout, retries = timedelta(minutes=5), RetryPolicy(maximum_attempts=3)
            done: Awaitable[str] = call(step, args=[name, order], start_to_close_timeout=timeout, retry_policy=retries)
            return done

        return await saga_by_hand(do, ActivityError)


def main(server: str, runs: int) -> None:
    resources = contextlib.AsyncExitStack()

    async def connect() -> Client:
        client = await Client.connect(server)
        worker = Worker(
            client,
            task_queue=QUEUE,
            workflows=[Checkout],
            activities=[step],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_task_polls=16,
            max_concurrent_activity_task_polls=16,
        )
        await resources.enter_async_context(worker)
        return client

    async def one(local: bool, order: int) -> Result:
        try:
            return await client.execute_workflow(Checkout.run, args=[order, local], id=str(order), task_queue=QUEUE)
        except WorkflowFailureError:
            return None

    with asyncio.Runner() as runner:
        client, timer = runner.run(connect()), Timer()
        figures = {
            name: timer.rate(concurrently(runner, functools.partial(one, local), IN_FLIGHT), runs)
            for name, local in (("rate", False), ("local_rate", True))
        }
        runner.run(resources.aclose())
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
