"""Job and task XML of Compute Cluster Server 2003 and every later HPC Server.

The vendor's attributes say all that they can. A term that they cannot say exactly is written
beside them in hpcnode's own namespace, and counts only while the vendor's attribute for it is
as it was written. So a file reads back equal, and an edit by a filter or a person takes effect.
"""

from hpcnode.formats.job_xml.attributes import Generation
from hpcnode.formats.job_xml.reader import parse_job_xml, parse_xml_spec
from hpcnode.formats.job_xml.writer import write_job_xml

__all__ = ["Generation", "parse_job_xml", "parse_xml_spec", "write_job_xml"]
