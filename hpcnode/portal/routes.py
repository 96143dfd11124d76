"""Every route of the API. The server and the OpenAPI document are both made from this."""

from hpcnode.portal.api import admin, batches, cluster, interactive, jobs, keys, output, submitting
from hpcnode.portal.inside.desktop import serve_desktop
from hpcnode.portal.inside.terminal import serve_terminal
from hpcnode.portal.route import Route as R
from hpcnode.portal.route import RouteTrait as T
from hpcnode.portal.sockets import SocketHandler

_SECRET = T.CREATES | T.SECRET

# fmt: off
ROUTES = {
    "Jobs": [
        R("GET /jobs", jobs.list_jobs, "List jobs, the newest first.", T.SHARED),
        R("POST /jobs", submitting.create_job, "Submit a job.", T.CREATES),
        R("POST /jobs/batch", batches.create_jobs, "Submit many jobs, in order.", T.CREATES),
        R("POST /jobs/check", submitting.check_job, "Say when a job would start.", T.READS),
        R("GET /jobs/{job}", jobs.view_job, "View a job.", T.SHARED),
        R("PATCH /jobs/{job}", submitting.modify_job, "Change terms; null clears one."),
        R("DELETE /jobs/{job}", jobs.delete_job, "Delete an ended job's output and files."),
        R("POST /jobs/{job}/submit", submitting.submit_job, "Queue a job that was saved."),
        R("POST /jobs/{job}/hold", jobs.hold_job, "Keep it, or part of it, from starting."),
        R("POST /jobs/{job}/release", jobs.release_job, "Lift that hold."),
        R("POST /jobs/{job}/cancel", jobs.cancel_job, "End it, a task, or some instances."),
        R("POST /jobs/{job}/finish", jobs.finish_job, "End it as Finished."),
        R("POST /jobs/{job}/requeue", jobs.requeue_job, "Queue it, or part of it, again."),
        R("POST /jobs/{job}/resubmit", submitting.resubmit_job, "Submit a copy.", T.CREATES),
        R("POST /jobs/{job}/signal", jobs.signal_job, "Signal its processes."),
        R("GET /jobs/{job}/wait", jobs.wait_for_job, "View it at its end, or in time.", T.WAITS),
        R("GET /jobs/{job}/why", jobs.explain_job, "Say why it waits, and until when.", T.SHARED),
        R("GET /jobs/{job}/stats", jobs.measure_job, "Measure what it uses now.", T.SHARED),
        R("GET /jobs/{job}/failures", jobs.list_failures, "Group its failures by cause."),
        R("GET /jobs/{job}/advice", jobs.advise, "Suggest sizes and limits, once it has ended."),
        R("GET /jobs/{job}/commands", jobs.list_commands, "Show what its first tasks run."),
        R("GET /jobs/{job}/terms", jobs.view_terms, "Give its terms as a job file's keys."),
        R("GET /jobs/{job}/export", jobs.export_job, "Download it as a job file."),
        R("GET /jobs/{job}/tasks", jobs.list_tasks, "List its tasks.", T.SHARED),
        R("POST /jobs/{job}/tasks", submitting.add_tasks, "Add tasks.", T.CREATES),
        R("PATCH /jobs/{job}/tasks", jobs.modify_tasks, "Hold or time tasks, or some instances."),
        R("GET /jobs/{job}/tasks/{task}", jobs.view_task, "View a task's attempts.", T.SHARED),
    ],
    "Files": [
        R("GET /jobs/{job}/output", output.read_output, "Download the output so far."),
        R("GET /jobs/{job}/output/events", output.follow_output,
            "Follow the output from its start: `output` events, and then `end`."),
        R("GET /jobs/{job}/results", output.list_results, "List parameters and results."),
        R("GET /jobs/{job}/results.csv", output.export_results, "Download those as CSV."),
        R("GET /jobs/{job}/files", output.list_files, "List the staged outputs."),
        R("GET /jobs/{job}/files/{digest}", output.download_file, "Download one of those."),
        R("GET /jobs/{job}/files.zip", output.download_files, "Download them all."),
        R("POST /uploads", submitting.upload_file, "Store an input for a job.", T.CREATES),
        R("POST /tables", submitting.read_table, "Turn CSV into a task's `rows`.", T.READS),
        R("POST /job-files", submitting.read_job_file, "Turn TOML or XML into keys.", T.READS),
    ],
    "Interactive": [
        R("POST /jobs/interactive", interactive.start_interactive_job,
            "Submit a notebook, a job for terminals, or a graphical program.", T.CREATES),
        R("POST /jobs/{job}/notebook", interactive.open_notebook,
            "Let this browser into the job's notebook.", T.WAITS | T.SECRET),
    ],
    "Cluster": [
        R("GET /events", cluster.follow_events,
            "Follow changes of state: `job` events, and `reset` where some were missed."),
        R("GET /overview", cluster.view_overview, "View the cluster at a glance.", T.SHARED),
        R("GET /cluster", cluster.view_cluster, "View its totals and faults."),
        R("GET /terms", submitting.list_terms, "Describe the terms of jobs and tasks.", T.SHARED),
        R("GET /nodes", cluster.list_nodes, "List nodes by name.", T.SHARED),
        R("GET /nodes/{node}", cluster.view_node, "View a node.", T.SHARED),
        R("GET /gpus", cluster.list_gpus, "List the GPUs of a page of nodes.", T.SHARED),
        R("GET /apps", cluster.list_apps, "List applications."),
        R("GET /templates", cluster.list_templates, "List job templates."),
        R("GET /templates/{name}", cluster.view_template, "View a template."),
        R("GET /templates/{name}/export", cluster.export_template, "Download it as a file."),
        R("GET /limits", cluster.list_limits, "List limits with their use."),
        R("GET /projects", cluster.list_projects, "List projects with their use."),
        R("GET /usage", cluster.read_usage, "Report the time that jobs have used."),
        R("GET /usage.csv", cluster.export_usage, "Download that as CSV."),
        R("GET /reservations", cluster.list_reservations, "List reservations.", T.SHARED),
        R("GET /sites", cluster.list_sites, "List linked sites.", T.SHARED),
        R("GET /sites/jobs", cluster.list_site_jobs, "List jobs sent to and from them."),
        R("GET /params", cluster.list_params, "List the cluster's parameters."),
        R("GET /variables", cluster.list_variables, "List the variables that every task gets."),
    ],
    "Administration": [
        R("POST /nodes/{node}/approve", admin.approve_node, "Let a Pending node take work."),
        R("POST /nodes/{node}/pause", admin.pause_node, "Start no more work there."),
        R("POST /nodes/{node}/resume", admin.resume_node, "Start work there again."),
        R("POST /nodes/{node}/reboot", admin.reboot_node, "Reboot it once its work has ended."),
        R("POST /nodes/{node}/remove", admin.remove_node, "Turn it away."),
        R("POST /reservations", admin.add_reservation, "Set nodes aside.", T.CREATES),
        R("DELETE /reservations/{name}", admin.remove_reservation, "Remove a reservation."),
        R("GET /suspensions", admin.list_suspensions, "List suspended users."),
        R("PUT /suspensions/{user}", admin.suspend_user, "Suspend a user."),
        R("DELETE /suspensions/{user}", admin.resume_user, "Resume a user."),
        R("PUT /notice", admin.set_notice, "Show a line to all users; an empty one clears it."),
        R("PUT /templates/{name}", admin.put_template, "Add or replace a template."),
        R("DELETE /templates/{name}", admin.delete_template, "Delete a template."),
        R("POST /sites", admin.add_site, "Link with the site that made a token.", T.CREATES),
        R("DELETE /sites/{name}", admin.remove_site, "End the link with a site."),
        R("PATCH /params", admin.set_params, "Set parameters; null goes back to the file's."),
        R("PATCH /variables", admin.set_variables, "Set variables; null removes one."),
        R("GET /audit", admin.read_audit, "List who did what, the newest first."),
    ],
    "Keys": [
        R("POST /session", keys.sign_in, "Sign a browser in.", T.OPEN),
        R("GET /session", keys.view_session, "Say who you are.", T.PERSONAL),
        R("DELETE /session", keys.sign_out, "Revoke the session or key that you came with."),
        R("POST /keys", keys.make_api_key, "Make an API key.", _SECRET),
        R("GET /tokens", keys.list_tokens, "List keys, sessions, tokens and logins."),
        R("DELETE /tokens/{id}", keys.revoke_token, "Revoke one of those."),
        R("POST /users/{user}/revoke", keys.revoke_user, "Revoke all of a user's."),
        R("POST /tokens/node", keys.make_node_token, "Make a token for a node.", _SECRET),
        R("POST /tokens/site", keys.make_site_token, "Make a token for another site.", _SECRET),
        R("POST /tokens/login", keys.make_login_token, "Make a token for a login.", _SECRET),
    ],
}
# fmt: on

# By path, as above. `sockets.socket_route` says what each is given.
SOCKETS: dict[str, SocketHandler] = {
    "/jobs/{job}/terminal": serve_terminal,
    "/jobs/{job}/desktop": serve_desktop,
}
