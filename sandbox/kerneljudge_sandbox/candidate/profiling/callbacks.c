/* The functions that CUPTI calls, on whichever thread is using CUDA. callbacks.py builds and loads them.

   They are not written in Python, because an extension may hold the GIL while it waits for a thread that
   launches a kernel. So they call Python only on Python's own threads. All else is queued for it as events.

   The structures repeat the first fields of CUPTI's, whose headers need not be installed. */

#define _GNU_SOURCE
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BUFFER_BYTES (8 << 20)
#define MAX_FRAMES 64
#define DOMAINS 4
#define NUMBERS 2048

enum { ENTERING, RETURNING };
typedef struct {
  int site; const char *function; void *arguments; int *returned; const char *symbol;
} ApiCall;

void *PyGILState_GetThisThreadState(void);

static bool is_python_thread(void) { return PyGILState_GetThisThreadState() != NULL; }

/* --- The handler of each of CUPTI's callbacks --- */

typedef void (*Handler)(void *description);
static Handler handlers[DOMAINS][NUMBERS];

void set_handler(int domain, int number, Handler handler) { handlers[domain][number] = handler; }

void on_callback(void *user, int domain, int number, void *description) {
  handlers[domain][number](description);
}

/* --- The queue of events. `EventKind` in callbacks.py says what each kind holds. --- */

enum { ACTIVITIES, CUBIN, LOOKUP, REJECTED_LAUNCH };
typedef struct Event { int kind; char *text; void *data; size_t size; struct Event *next; } Event;

static Event *first_event, **end_of_queue = &first_event;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;

/* The event takes over `data`. */
static void add_event(int kind, const char *text, void *data, size_t size) {
  Event *event = malloc(sizeof *event);
  if (!event || !data) return;
  *event = (Event){kind, text ? strdup(text) : NULL, data, size, NULL};
  pthread_mutex_lock(&queue_lock);
  *end_of_queue = event;
  end_of_queue = &event->next;
  pthread_mutex_unlock(&queue_lock);
}

static void add_event_with_copy(int kind, const char *text, const void *data, size_t size) {
  void *copy = malloc(size);
  add_event(kind, text, copy ? memcpy(copy, data, size) : NULL, size);
}

/* Empties the queue, and returns its first event. */
Event *take_events(void) {
  pthread_mutex_lock(&queue_lock);
  Event *taken = first_event;
  first_event = NULL;
  end_of_queue = &first_event;
  pthread_mutex_unlock(&queue_lock);
  return taken;
}

void free_event(Event *event) {
  if (event->kind == ACTIVITIES) munmap(event->data, BUFFER_BYTES);
  else free(event->data);
  free(event->text);
  free(event);
}

/* --- Buffers for CUPTI's activity records --- */

void provide_buffer(void **buffer, size_t *size, size_t *max_records) {
  /* Its pages are zeroed, and cost nothing until they are used. */
  void *pages = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *buffer = pages == MAP_FAILED ? NULL : pages;
  *size = *buffer ? BUFFER_BYTES : 0;
  *max_records = 0;
}

void on_completed_buffer(void *context, unsigned stream, void *buffer, size_t size, size_t used_bytes) {
  add_event(ACTIVITIES, NULL, buffer, used_bytes);
}

/* --- Which file's code has called the driver --- */

static const char *DRIVER[] = {"/libcupti.so", "/libcuda.so", NULL};
/* These only pass a call on to the driver. */
static const char *BINDINGS[] = {
    "/libcudart.so", "/libffi", "/_ctypes", "/_cffi_backend", "/cuda/bindings/", "/cuda/core/", NULL};
static const char *LARGE_LIBRARIES[] = {
    "/libtorch", "/libcublas", "/libcudnn", "/libcufft", "/libcusolver", "/libcusparse", NULL};

static bool contains_any(const char *file, const char **parts) {
  while (*parts && !strstr(file, *parts)) parts++;
  return *parts != NULL;
}

typedef struct { ElfW(Addr) address; const char *file; } FileSearch;

static int search_file(struct dl_phdr_info *file, size_t size, void *data) {
  FileSearch *search = data;
  for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++) {
    if (part->p_type != PT_LOAD || search->address - file->dlpi_addr - part->p_vaddr >= part->p_memsz)
      continue;
    search->file = file->dlpi_name;
    return true;
  }
  return false;
}

/* The loaded file that has this address: "" for the program itself, and "/" for none. `dladdr` would also
   search the file's symbols, which is slow for torch's libraries. */
const char *file_at(void *address) {
  FileSearch search = {(ElfW(Addr))address, "/"};
  dl_iterate_phdr(search_file, &search);
  return search.file;
}

/* The file that has called the driver, through any bindings, or "/" if the stack does not show it. */
static const char *find_caller(void) {
  void *frames[MAX_FRAMES];
  bool has_seen_driver = false;
  for (int i = 0, count = backtrace(frames, MAX_FRAMES); i < count; i++) {
    const char *file = file_at(frames[i]);
    if (contains_any(file, DRIVER)) has_seen_driver = true;
    else if (has_seen_driver && !contains_any(file, BINDINGS)) return file;
  }
  return "/";
}

/* --- Cubins that are loaded, and kernels that are looked up by name --- */

typedef struct { unsigned id; size_t size; const void *cubin; } Module;
typedef struct { void *context, *stream; Module *module; } ModuleLoad;

void on_module_load(ModuleLoad *load) {
  if (!contains_any(find_caller(), LARGE_LIBRARIES))
    add_event_with_copy(CUBIN, NULL, load->module->cubin, load->module->size);
}

/* The arguments of cuModuleGetFunction and cuLibraryGetKernel. */
typedef struct { void *found, *module; const char *name; } Lookup;

/* It is called at once, because it reads Python's stack. */
void (*on_lookup_in_python)(const char *name, const char *caller);

void on_lookup(ApiCall *call) {
  const char *name = ((Lookup *)call->arguments)->name;
  if (call->site != ENTERING || !name) return;
  if (is_python_thread()) on_lookup_in_python(name, find_caller());
  else add_event_with_copy(LOOKUP, find_caller(), name, strlen(name));
}

/* --- Launches that the runtime rejects --- */

/* The arguments of cudaLaunchKernel and its like. */
typedef struct { void *function; unsigned grid[3], block[3]; void *parameters; size_t shared; } RuntimeLaunch;

void on_runtime_launch(ApiCall *call) {
  if (call->site == RETURNING && *call->returned)
    add_event_with_copy(REJECTED_LAUNCH, call->symbol, call->arguments, sizeof(RuntimeLaunch));
}

/* --- Launches that are skipped. The driver goes on to use the arguments that it shows us. --- */

typedef struct { unsigned grid[3], block[3], shared_bytes; } Sizes;
/* The arguments of cuLaunchKernel. A cooperative launch has all but the last. */
typedef struct { void *function; Sizes sizes; void *stream, **parameters, *extra; } Launch;
typedef struct { Sizes sizes; void *stream, *attributes; unsigned attribute_count; } Configuration;
/* The arguments of cuLaunchKernelEx. */
typedef struct { Configuration *configuration; void *function, **parameters, *extra; } ConfiguredLaunch;

bool is_skipping_paused;
/* The kernels that are known to be own, and then NULL. Python's threads can ask about any other. */
const char **own_symbols;
bool (*is_own_in_python)(const char *symbol);
/* A kernel that waits for as many cycles as it is given. */
void *delay_kernel;

static const Sizes ONE_THREAD = {{1, 1, 1}, {1, 1, 1}, 0};
static long long zero_cycles;
static void *no_delay[] = {&zero_cycles};

static bool is_skipped(ApiCall *call) {
  if (call->site != ENTERING || is_skipping_paused || !call->symbol) return false;
  for (const char **symbol = own_symbols; *symbol; symbol++)
    if (strcmp(*symbol, call->symbol) == 0) return true;
  return is_python_thread() && is_own_in_python(call->symbol);
}

void on_launch(ApiCall *call) {
  Launch *launch = call->arguments;
  if (is_skipped(call)) *launch = (Launch){delay_kernel, ONE_THREAD, launch->stream, no_delay, NULL};
}

void on_cooperative_launch(ApiCall *call) {
  Launch *launch = call->arguments;
  if (!is_skipped(call)) return;
  launch->function = delay_kernel;
  launch->sizes = ONE_THREAD;
  launch->parameters = no_delay;
}

void on_configured_launch(ApiCall *call) {
  static __thread Configuration one_thread; /* The driver reads it after this function has returned. */
  ConfiguredLaunch *launch = call->arguments;
  if (!is_skipped(call)) return;
  one_thread = (Configuration){ONE_THREAD, launch->configuration->stream, NULL, 0};
  *launch = (ConfiguredLaunch){&one_thread, delay_kernel, no_delay, NULL};
}
