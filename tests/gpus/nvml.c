/* A stand-in for libnvidia-ml.so.1, for the real Python binding to call.
 * It reads card N from the file $PRETENDED_CARDS/N at every call:
 *     UUID MINOR TOTAL USED PERCENT PID ERROR BAD_ROW MIG_INSTANCES MODEL
 * A handle is 1 + 16 * N, plus one more than its number for a MIG instance. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, NO_DRIVER = 9 };
typedef unsigned long long bytes;
struct card { char uuid[96], model[96]; bytes total, used; unsigned minor, percent, pid, error, bad_row, migs; };
struct process { unsigned pid; bytes memory; unsigned gpu_instance, compute_instance; };

static FILE *open_file(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("PRETENDED_CARDS"), name);
    return fopen(path, "r");
}
static int instance_of(long handle) { return (handle - 1) % 16; }
static int load(long handle, struct card *c) {
    char name[24];
    snprintf(name, sizeof name, "%ld", (handle - 1) / 16);
    FILE *file = open_file(name);
    if (!file) return NOT_FOUND;
    int fields = fscanf(file, "%80s %u %llu %llu %u %u %u %u %u %70[^\n]", c->uuid, &c->minor, &c->total,
                        &c->used, &c->percent, &c->pid, &c->error, &c->bad_row, &c->migs, c->model);
    fclose(file);
    if (fields != 10) abort();
    if (instance_of(handle)) {
        memcpy(c->uuid, "MIG", 3);
        sprintf(c->uuid + strlen(c->uuid), "-%d", instance_of(handle) - 1);
        strcat(c->model, " MIG");
        c->total /= c->migs;
    }
    return c->error;
}
#define CARD struct card c; int error = load(handle, &c); if (error) return error

int nvmlInitWithFlags(unsigned flags) {
    FILE *file = open_file("no-driver");
    return file ? (fclose(file), NO_DRIVER) : OK;
}
int nvmlDeviceGetCount_v2(unsigned *count) {
    struct card c;
    for (*count = 0; load(1 + 16 * *count, &c) != NOT_FOUND; ++*count) {}
    return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) { long handle = *out = 1 + 16 * index; CARD; return OK; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *out) {
    struct card c;
    for (long card = 1; load(card, &c) != NOT_FOUND; card += 16)
        for (long handle = card, last = card + c.migs; handle <= last; handle++) {
            int error = load(handle, &c);
            if (!strcmp(c.uuid, uuid)) return *out = handle, error;
        }
    return NOT_FOUND;
}
int nvmlDeviceGetUUID(long handle, char *out, unsigned size) { CARD; snprintf(out, size, "%s", c.uuid); return OK; }
int nvmlDeviceGetName(long handle, char *out, unsigned size) { CARD; snprintf(out, size, "%s", c.model); return OK; }
int nvmlDeviceGetMinorNumber(long handle, unsigned *out) { CARD; *out = c.minor; return OK; }
int nvmlDeviceGetMemoryInfo(long handle, bytes *out) {
    CARD; out[0] = c.total, out[1] = c.total - c.used, out[2] = c.used; return OK;
}
int nvmlDeviceGetUtilizationRates(long handle, unsigned *out) {
    CARD; out[0] = c.percent, out[1] = 0; return c.migs ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, struct process *out) {
    CARD;
    unsigned room = *count;
    *count = c.pid != 0;
    if (room < *count) return TOO_SMALL;
    if (c.pid) *out = (struct process){c.pid, c.used, -1, -1};
    return OK;
}
int nvmlDeviceGetRemappedRows(long handle, unsigned *corrected, unsigned *not, unsigned *pending, unsigned *failed) {
    CARD; *corrected = *not = *pending = 0, *failed = c.bad_row; return c.migs ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetTotalEccErrors(long handle, int kind, int counter, bytes *out) { return NOT_SUPPORTED; }
int nvmlDeviceGetMigMode(long handle, unsigned *now, unsigned *pending) {
    CARD; *now = *pending = 1; return c.migs ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *out) { *out = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned index, long *out) {
    CARD; *out = handle + 1 + index; return index < c.migs ? OK : NOT_FOUND;
}
int nvmlDeviceGetGpuInstanceId(long handle, unsigned *out) { *out = instance_of(handle); return OK; }
int nvmlDeviceGetComputeInstanceId(long handle, unsigned *out) { *out = 0; return OK; }
