/* What a program does beside its collectives. */
#include "cases.h"
#include <sys/wait.h>
#include <unistd.h>

/* The MPI's own collective I/O calls collectives, which may enter the layer. Each rank writes a column of a matrix. */
CASE(files) {
    enum { ROWS = 5000 };
    static int column[ROWS], read_back[ROWS];
    MPI_Datatype view;
    MPI_File file;
    for (int row = 0; row < ROWS; row++) column[row] = row * np + me;
    MPI_Type_create_subarray(2, (int[]){ROWS, np}, (int[]){ROWS, 1}, (int[]){0, me}, MPI_ORDER_C, MPI_INT, &view);
    MPI_Type_commit(&view);
    NEED(MPI_File_open(WORLD, "matrix", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_view(file, 0, MPI_INT, view, "native", MPI_INFO_NULL);
    NEED(MPI_File_write_at_all(file, 0, column, ROWS, MPI_INT, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    NEED(MPI_File_read_at_all(file, 0, read_back, ROWS, MPI_INT, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    NEED(!memcmp(column, read_back, sizeof column));
    MPI_File_close(&file), MPI_Type_free(&view);
    sum_bits(WORLD);

    FILE *plain = fopen("matrix", "rb");
    for (int i = 0, word; i < ROWS * np; i++) NEED(fread(&word, sizeof word, 1, plain) == 1 && word == i);
    fclose(plain);
}

/* A child that runs the exit handlers, and one that runs another program, take nothing from their parent. */
CASE(children) {
    int status;
    sum_bits(WORLD);
    pid_t child = fork();
    if (!child) exit(7);
    NEED(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
    NEED(system("true") == 0);
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    sum_bits(WORLD), sum_bits(copy);
    MPI_Comm_disconnect(&copy);
}
