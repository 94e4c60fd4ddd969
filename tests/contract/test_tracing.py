"""With the OpenTelemetry SDK, an action's spans join the trace that was active when its run was started."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sagastream import Context


def test_the_spans_of_actions_join_the_trace_of_the_start(app, host):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("shop")

    @app.action
    async def direct(label: str) -> None:
        tracer.start_span(f"{label} direct").end()

    @app.action(connection="kafka")
    def queued(label: str) -> None:
        tracer.start_span(f"{label} queued").end()

    @app.workflow
    async def ship(ctx: Context, label: str) -> None:
        await ctx.action(queued, label)

    @app.workflow
    async def checkout(ctx: Context, label: str) -> None:
        await ctx.action(direct, label)
        await ctx.child(ship, label)

    client = host.connect(app)
    with tracer.start_as_current_span("request") as request:
        run = client.start(checkout, "traced")
    run.result()
    client.start(checkout, "untraced").result()

    spans, parent = {span.name: span for span in exporter.get_finished_spans()}, request.get_span_context()
    for kind in ("direct", "queued"):
        span = spans[f"traced {kind}"]
        assert (span.context.trace_id, span.parent.span_id) == (parent.trace_id, parent.span_id)
        assert spans[f"untraced {kind}"].parent is None
