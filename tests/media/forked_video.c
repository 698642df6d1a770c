/* Exits with 0 if the child of a fork gets an error from its parent's video, and the parent can go on. */
#define _POSIX_C_SOURCE 200809L
#include <doppio/media.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char** argv) {
  doppio_video* video = NULL;
  doppio_tensor* frame = NULL;
  int status = -1;
  if (argc != 2 || doppio_video_open(argv[1], NULL, &video) != DOPPIO_OK) return 2;
  if (fork() == 0) {
    alarm(60);
    status = doppio_video_next(video, &frame, NULL) != DOPPIO_ERROR_UNSUPPORTED;
    doppio_video_release(video);
    _exit(status);
  }
  wait(&status);
  return status != 0 || doppio_video_next(video, &frame, NULL) != DOPPIO_OK || frame == NULL;
}
