"""One deterministic network, with its certificate, as ONNX."""

from pbgnet.export.certificate import DrawCertificate
from pbgnet.export.exporting import ExportedNetwork, export_onnx

__all__ = ["DrawCertificate", "ExportedNetwork", "export_onnx"]
