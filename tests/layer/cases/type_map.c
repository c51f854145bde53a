#include "type_map.h"

typedef struct { long offset, bytes; } Run;
typedef struct { MPI_Datatype type; bool used, predefined; long count, room; Run *runs; } Map;
static Map maps[128];

/* A type that has no map yet gets an empty one. */
static Map *map_of(MPI_Datatype type) {
    Map *spare = NULL;
    for (Map *map = maps; map < maps + LEN(maps); map++) {
        if (map->used && map->type == type) return map;
        if (!map->used && !spare) spare = map;
    }
    NEED(spare);
    *spare = (Map){type, true};
    return spare;
}

static void append(Map *map, long offset, long bytes) {
    if (map->count && map->runs[map->count - 1].offset + map->runs[map->count - 1].bytes == offset) {
        map->runs[map->count - 1].bytes += bytes;
        return;
    }
    if (map->count == map->room) map->runs = realloc(map->runs, (map->room = 2 * map->room + 4) * sizeof(Run));
    map->runs[map->count++] = (Run){offset, bytes};
}

long extent_of(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

MPI_Datatype map_predefined(MPI_Datatype type, long bytes, long index_at, long index_bytes) {
    Map *map = map_of(type);
    map->predefined = true, map->count = 0;
    append(map, 0, bytes);
    if (index_bytes) append(map, index_at, index_bytes);
    return type;
}

void map_block(MPI_Datatype made, MPI_Datatype old, long offset, long count) {
    Map *to = map_of(made), *from = map_of(old);
    for (long i = 0, extent = extent_of(old); i < count; i++)
        for (long r = 0; r < from->count; r++)
            append(to, offset + i * extent + from->runs[r].offset, from->runs[r].bytes);
}

void free_type(MPI_Datatype type) {
    Map *map = map_of(type);
    if (map->predefined) return;
    free(map->runs), map->used = false;
    MPI_Type_free(&type);
}

long unpack_by_map(const char *stream, char *buffer, long count, MPI_Datatype type) {
    const Map *map = map_of(type);
    long read = 0;
    for (long i = 0, extent = extent_of(type); i < count; i++)
        for (long r = 0; r < map->count; read += map->runs[r++].bytes)
            memcpy(buffer + i * extent + map->runs[r].offset, stream + read, map->runs[r].bytes);
    return read;
}

Span span_of(MPI_Datatype type, long count) {
    const Map *map = map_of(type);
    if (!count || !map->count) return (Span){0, 0};
    Span one = {map->runs[0].offset, map->runs[0].offset};
    for (const Run *run = map->runs; run < map->runs + map->count; run++) {
        if (run->offset < one.low) one.low = run->offset;
        if (run->offset + run->bytes > one.high) one.high = run->offset + run->bytes;
    }
    long last = (count - 1) * extent_of(type);
    return (Span){one.low + (last < 0 ? last : 0), one.high + (last > 0 ? last : 0)};
}
