"""The objects that are copied from ads, without their methods.

A field is filled from the attribute of the same name, since ClassAds ignore case, unless
``ads.py`` says otherwise. It is None while the ad lacks it.
"""

import time
from datetime import datetime

import staysail


class Advertised(staysail.Managed, schema=None):
    name: str = staysail.key()
    pool: str | None = staysail.prop(default=None, doc="The value of COLLECTOR_HOST.")
    last_heard_from: datetime | None = staysail.prop(
        default=None, doc="When the collector got the ad that the other fields come from."
    )

    @staysail.gauge(unit="s")
    def age(self) -> float | None:
        """The time since last_heard_from."""
        heard = self.last_heard_from
        return max(0.0, round(time.time() - heard.timestamp(), 1)) if heard else None


class Monitored(Advertised, schema=None):
    system: str | None = None
    machine: str | None = None
    my_address: str | None = None
    condor_platform: str | None = None
    condor_version: str | None = None
    daemon_start_time: datetime | None = None
    monitor_self_age: int | None = staysail.prop(default=None, unit="s")
    monitor_self_cpu_usage: float | None = staysail.prop(default=None, unit="%")
    monitor_self_image_size: float | None = staysail.prop(default=None, unit="KiB")
    monitor_self_registered_socket_count: int | None = None
    monitor_self_resident_set_size: int | None = staysail.prop(default=None, unit="KiB")
    monitor_self_time: datetime | None = None


class DaemonFields(Monitored, schema=None):
    state: str | None = staysail.prop(
        default=None, doc="running, stopped or dead, as of now. Not known for other hosts."
    )
    pid: int | None = None


class MasterFields(DaemonFields, schema=None):
    real_uid: int | None = None
    daemons: dict[str, str] = staysail.prop(
        default_factory=dict, doc="The state of each daemon that it looks after."
    )


class Collector(DaemonFields, schema="condor.collector"):
    """The daemon that keeps the pool's ads."""

    running_jobs: int | None = None
    idle_jobs: int | None = None
    hosts_total: int | None = None
    hosts_claimed: int | None = None
    hosts_unclaimed: int | None = None
    hosts_owner: int | None = None


class NegotiatorFields(DaemonFields, schema=None):
    time: datetime | None = None
    end: datetime | None = None
    period: float | None = staysail.prop(default=None, unit="s")
    duration: float | None = staysail.prop(default=None, unit="s")
    phase1_duration: float | None = staysail.prop(default=None, unit="s")
    phase2_duration: float | None = staysail.prop(default=None, unit="s")
    phase3_duration: float | None = staysail.prop(default=None, unit="s")
    phase4_duration: float | None = staysail.prop(default=None, unit="s")
    matches: int | None = None
    match_rate: float | None = staysail.prop(default=None, unit="1/s")
    match_rate_sustained: float | None = staysail.prop(default=None, unit="1/s")
    rejections: int | None = None
    slot_share_iter: int | None = None
    num_schedulers: int | None = None
    num_idle_jobs: int | None = None
    num_jobs_considered: int | None = None
    active_submitter_count: int | None = None
    submitters_failed: str | None = None
    submitters_out_of_time: str | None = None
    submitters_share_limit: str | None = None
    total_slots: int | None = None
    candidate_slots: int | None = None
    trimmed_slots: int | None = None


class SchedulerFields(DaemonFields, schema=None):
    job_queue_birthdate: datetime | None = None
    max_jobs_running: int | None = None
    num_users: int | None = None
    total_job_ads: int | None = None
    total_held_jobs: int | None = None
    total_idle_jobs: int | None = None
    total_removed_jobs: int | None = None
    total_running_jobs: int | None = None
    windowed_stat_width: int | None = staysail.prop(default=None, unit="s")
    jobs_submitted: int | None = None
    jobs_submitted_cum: int | None = None
    jobs_started: int | None = None
    jobs_started_cum: int | None = None
    jobs_completed: int | None = None
    jobs_completed_cum: int | None = None
    jobs_exited: int | None = None
    jobs_exited_cum: int | None = None
    shadow_exceptions: int | None = None
    shadow_exceptions_cum: int | None = None
    job_submission_rate: float | None = staysail.prop(default=None, unit="1/s")
    job_start_rate: float | None = staysail.prop(default=None, unit="1/s")
    job_completion_rate: float | None = staysail.prop(default=None, unit="1/s")
    mean_time_to_start: float | None = staysail.prop(default=None, unit="s")
    mean_time_to_start_cum: float | None = staysail.prop(default=None, unit="s")
    sum_time_to_start_cum: float | None = staysail.prop(default=None, unit="s")
    mean_running_time: float | None = staysail.prop(default=None, unit="s")
    mean_running_time_cum: float | None = staysail.prop(default=None, unit="s")
    sum_running_time_cum: float | None = staysail.prop(default=None, unit="s")


class Submitter(Advertised, schema="condor.submitter"):
    """A user or accounting group with jobs in one schedd."""

    schedd_name: str = staysail.key()
    scheduler_ref: staysail.Ref | None = None
    owner: str | None = None
    machine: str | None = None
    job_queue_birthdate: datetime | None = None
    held_jobs: int | None = None
    idle_jobs: int | None = None
    running_jobs: int | None = None


class Grid(Advertised, schema="condor.grid"):
    """A remote resource, as one user's grid manager sees it."""

    schedd_name: str = staysail.key()
    owner: str = staysail.key()
    grid_resource_unavailable_time: datetime | None = None
    job_limit: int | None = None
    num_jobs: int | None = None
    running_jobs: int | None = None
    idle_jobs: int | None = None
    submits_allowed: int | None = None
    submits_wanted: int | None = None


class Slot(Monitored, schema="condor.slot"):
    """A share of a machine, which runs one job at a time."""

    slot_id: int | None = None
    file_system_domain: str | None = None
    uid_domain: str | None = None
    arch: str | None = None
    op_sys: str | None = None
    starter_ability_list: str | None = None
    windows_build_number: int | None = None
    windows_major_version: int | None = None
    windows_minor_version: int | None = None
    total_slots: int | None = None
    cpus: float | None = None
    total_cpus: float | None = None
    memory: int | None = staysail.prop(default=None, unit="MiB")
    total_memory: int | None = staysail.prop(default=None, unit="MiB")
    disk: int | None = staysail.prop(default=None, unit="KiB")
    total_disk: int | None = staysail.prop(default=None, unit="KiB")
    virtual_memory: int | None = staysail.prop(default=None, unit="KiB")
    total_virtual_memory: int | None = staysail.prop(default=None, unit="KiB")
    image_size: int | None = staysail.prop(default=None, unit="KiB")
    k_flops: int | None = None
    mips: int | None = None
    last_benchmark: datetime | None = None
    state: str | None = None
    activity: str | None = None
    entered_current_state: datetime | None = None
    entered_current_activity: datetime | None = None
    last_periodic_checkpoint: datetime | None = None
    last_fetch_work_completed: datetime | None = None
    last_fetch_work_spawned: datetime | None = None
    time_to_live: int | None = staysail.prop(default=None, unit="s")
    next_fetch_work_delay: int | None = staysail.prop(default=None, unit="s")
    start: str | None = None
    requirements: str | None = None
    rank: str | None = None
    max_job_retirement_time: str | None = None
    accounting_group: str | None = None
    client_machine: str | None = None
    concurrency_limits: str | None = None
    current_rank: float | None = None
    global_job_id: str | None = None
    job_id: str | None = None
    job_start: datetime | None = None
    remote_owner: str | None = None
    remote_user: str | None = None
    preempting_concurrency_limits: str | None = None
    preempting_owner: str | None = None
    preempting_user: str | None = None
    preempting_rank: float | None = None
    clock_day: int | None = None
    clock_min: int | None = None
    my_current_time: datetime | None = None
    load_avg: float | None = None
    total_load_avg: float | None = None
    condor_load_avg: float | None = None
    total_condor_load_avg: float | None = None
    console_idle: int | None = staysail.prop(default=None, unit="s")
    keyboard_idle: int | None = staysail.prop(default=None, unit="s")
    total_claim_run_time: int | None = staysail.prop(default=None, unit="s")
    total_claim_suspend_time: int | None = staysail.prop(default=None, unit="s")
    total_job_run_time: int | None = staysail.prop(default=None, unit="s")
    total_job_suspend_time: int | None = staysail.prop(default=None, unit="s")
    total_time_backfill_busy: int | None = staysail.prop(default=None, unit="s")
    total_time_backfill_idle: int | None = staysail.prop(default=None, unit="s")
    total_time_backfill_killing: int | None = staysail.prop(default=None, unit="s")
    total_time_claimed_busy: int | None = staysail.prop(default=None, unit="s")
    total_time_claimed_idle: int | None = staysail.prop(default=None, unit="s")
    total_time_claimed_retiring: int | None = staysail.prop(default=None, unit="s")
    total_time_claimed_suspended: int | None = staysail.prop(default=None, unit="s")
    total_time_matched_idle: int | None = staysail.prop(default=None, unit="s")
    total_time_owner_idle: int | None = staysail.prop(default=None, unit="s")
    total_time_preempting_killing: int | None = staysail.prop(default=None, unit="s")
    total_time_preempting_vacating: int | None = staysail.prop(default=None, unit="s")
    total_time_unclaimed_benchmarking: int | None = staysail.prop(default=None, unit="s")
    total_time_unclaimed_idle: int | None = staysail.prop(default=None, unit="s")
