/* Exchanges the six faces of a periodic cube through the host, as one rank of an MPI solver would, and checks them.
 *
 *   cc halo.c $(pkg-config --cflags --libs cuferry) -o halo
 */
#include <cuferry.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 64, SIDE = N + 2, CELLS = SIDE * SIDE * SIDE };

static void check(cuferry_status status) {
    if (status != CUFERRY_OK) {
        fprintf(stderr, "%s\n", cuferry_last_error());
        exit(1);
    }
}

static DLTensor floats(void *data, DLDeviceType where, int ndim, int64_t *shape, int64_t *strides) {
    return (DLTensor){data, {where, 0}, ndim, {kDLFloat, 32, 1}, shape, strides, 0};
}

/* The cell whose value a position holds after the exchange. */
static int wrapped(int at) { return at == 0 ? N : at == N + 1 ? 1 : at; }

int main(void) {
    cuferry_device *device;
    void *field, *faces;
    check(cuferry_open(CUFERRY_ANY_DEVICE, &device));
    check(cuferry_alloc(device, CUFERRY_DEVICE_MEMORY, sizeof(float[CELLS]), &field));
    check(cuferry_alloc(device, CUFERRY_PINNED_MEMORY, sizeof(float[6][N][N]), &faces));

    static float cells[CELLS];
    for (int i = 0; i < CELLS; i++) cells[i] = (float)i;
    int64_t all = CELLS, face[2] = {N, N}, step[3] = {SIDE * SIDE, SIDE, 1};
    DLTensor on_host = floats(cells, kDLCPU, 1, &all, NULL), on_device = floats(field, kDLCUDA, 1, &all, NULL);
    check(cuferry_copy(device, &on_host, &on_device, NULL));

    /* Each inner face goes to the ghost layer at the other end of its axis. */
    int64_t strides[3][2] = {{step[1], step[2]}, {step[0], step[2]}, {step[0], step[1]}};
    DLTensor inner[6], packed[6], ghost[6];
    for (int i = 0; i < 6; i++) {
        int axis = i / 2, is_upper = i % 2;
        float *corner = (float *)field + strides[axis][0] + strides[axis][1];
        inner[i] = floats(corner + step[axis] * (is_upper ? N : 1), kDLCUDA, 2, face, strides[axis]);
        ghost[i] = floats(corner + step[axis] * (is_upper ? 0 : N + 1), kDLCUDA, 2, face, strides[axis]);
        packed[i] = floats((float *)faces + i * N * N, kDLCPU, 2, face, NULL);
    }
    check(cuferry_copy_many(device, inner, packed, 6, NULL));
    /* A solver would send and receive the packed faces here. */
    check(cuferry_copy_many(device, packed, ghost, 6, &(cuferry_options){.non_blocking = 1}));
    check(cuferry_copy(device, &on_device, &on_host, NULL));

    int wrong = 0;
    for (int i = 0; i < CELLS; i++) {
        int z = i / step[0], y = i / SIDE % SIDE, x = i % SIDE;
        int is_on_a_face = (wrapped(z) != z) + (wrapped(y) != y) + (wrapped(x) != x) == 1;
        wrong += cells[i] != (float)(is_on_a_face ? wrapped(z) * step[0] + wrapped(y) * SIDE + wrapped(x) : i);
    }
    char text[1000];
    check(cuferry_explain(device, &inner[4], &packed[4], NULL, text, sizeof text));
    printf("%s\n%d wrong cells on %s\n", text, wrong, cuferry_is_gpu(device) ? "the GPU" : "the CPU back end");
    check(cuferry_close(device));
    return wrong != 0;
}
