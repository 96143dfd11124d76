"""The terms, the node's setting and the folders of fetched images, with no runtime."""

import fcntl
import os

import pytest

from hpcnode.compute.files import images
from hpcnode.compute.launch.containers import ContainerSupport
from hpcnode.formats.config import read_compute_config, write_config
from hpcnode.launcher.containers import variables
from hpcnode.model.checks import templates
from hpcnode.model.checks.term_limits import Limit
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import read_terms


@pytest.mark.parametrize(
    "terms",
    [
        *({"mount": text} for text in (":/b", "a:b", "a:/", "a:/..", "a:ro", "a:/b:z", "a:/b:ro:")),
        *({"container": text} for text in ("", "docker://", "docker://-x", "oras://a/b", "a\0")),
    ],
)
def test_a_bad_image_or_mount_is_refused(terms):
    with pytest.raises(BadInput, match=f"^{next(iter(terms))}: "):
        read_terms(TaskSpec, terms)


def test_a_template_limits_both_terms_and_mounts_nothing_for_a_task_outside():
    template = templates.Template(
        name="Lab",
        task_defaults=TaskSpec(mount=["/data"]),
        task_limits={"container": Limit(allowed=["/a.sif"]), "mount": Limit(allowed=["/data"])},
    )

    def admit(**terms):
        job = templates.apply_defaults(template, JobSpec(tasks=[TaskSpec(command="x", **terms)]))
        templates.check_limits(template, job)
        return job.tasks[0]

    assert admit(container="/a.sif").mount == ["/data"]
    for terms in ({}, {"container": "/b.sif"}, {"container": "/a.sif", "mount": ["/etc"]}):
        with pytest.raises(Refused, match="'Lab'"):
            admit(**terms)
    del template.task_limits["container"]
    assert admit().mount is None


def test_the_setting_reads_back_and_a_runtime_that_is_not_there_is_a_fault(tmp_path):
    path = tmp_path / "compute.toml"
    path.write_text('[containers]\nruntime = "/nope/podman"\n')
    config = read_compute_config(str(path))
    path.write_text(write_config(config))
    assert read_compute_config(str(path)) == config
    support = ContainerSupport(str(tmp_path))
    assert "'/nope/podman' is not a program" in support.find_runtime(config.containers.runtime)
    assert support.runtime == ""
    path.write_text('[containers]\nruntme = "podman"\n')
    with pytest.raises(BadInput, match=r"line 2.*runtme"):
        read_compute_config(str(path))


def test_the_image_outranks_only_what_was_inherited():
    task = {b"PATH": b"/host", b"LD_PRELOAD": b"x.so", b"ASKED": b"mine", b"STEP": b"host"}
    image = {b"PATH": b"/image", b"ASKED": b"image", b"STEP": b"image", b"UNSET": b"image"}
    env = variables.inside(task | {b"STEP": b"own"}, task, image, {b"ASKED", b"UNSET"})
    assert env == {b"PATH": b"/image", b"ASKED": b"mine", b"STEP": b"own"}


def test_only_images_that_have_long_been_unused_are_removed(tmp_path):
    area = tmp_path / "images"
    for name in ("old", "running", "recent"):
        (area / name / "root").mkdir(parents=True)
    for name in ("old", "running"):
        os.utime(area / name, (0, 0))
    held = os.open(area / "running", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_SH)
    images.prune(str(area))
    os.close(held)
    assert sorted(os.listdir(area)) == ["recent", "running"]
