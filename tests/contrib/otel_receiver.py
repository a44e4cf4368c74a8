"""An OTLP/HTTP receiver on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

# As a user would write it. The batches would wait an hour, so only Onward or an exit sends them.
SETUP = """
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())]))
tracer = trace.get_tracer("shop")
"""


def _attributes(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies = {"/v1/traces": [], "/v1/metrics": []}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def everything(self):
        return b"".join(body for bodies in self.bodies.values() for body in bodies)

    def spans(self, name=None):
        """In the order in which they started."""
        spans = [
            span
            for body in self.bodies["/v1/traces"]
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
            if name in (None, span.name)
        ]
        return [
            SimpleNamespace(
                name=span.name,
                kind=span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                trace=span.trace_id,
                id=span.span_id,
                parent=span.parent_span_id,
                links=[link.span_id for link in span.links],
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                attributes=_attributes(span.attributes),
            )
            for span in sorted(spans, key=lambda span: span.start_time_unix_nano)
        ]

    def readings(self, name, **wanted):
        """The latest value, or a histogram's count, of each process's series with these `onward.` values."""
        latest = {}
        for body in self.bodies["/v1/metrics"]:
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                for metric in (
                    m for scope in resource.scope_metrics for m in scope.metrics if m.name == name
                ):
                    for point in getattr(metric, metric.WhichOneof("data")).data_points:
                        facts = _attributes(point.attributes)
                        if all(facts.get(f"onward.{key}") == value for key, value in wanted.items()):
                            latest[str(resource.resource), str(facts)] = _value(point)
        return list(latest.values())


def _value(point):
    return point.count if hasattr(point, "count") else getattr(point, point.WhichOneof("value"))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
