/* transcribe_host MODEL FILE: prints the segments as they come, and some failures. */
#include <doppio/transcription.h>
#include <stdio.h>

static int print_segment(void* user, const doppio_segment* segment) {
  printf("%.2f %.2f %d\n", segment->start, segment->end, (int)segment->text.size);
  return *(const int*)user;
}

static void report(doppio_status status) { printf("%d %s\n", (int)status, doppio_last_error()); }

int main(int count, char** arguments) {
  doppio_transcriber* transcriber = NULL;
  doppio_transcript* transcript = NULL;
  doppio_recording recording = {.struct_size = sizeof recording};
  int stops = 0;
  const doppio_transcribe_options options = {
      .struct_size = sizeof options, .segment = print_segment, .user = &stops};
  if (count != 3 || doppio_transcriber_load(arguments[1], NULL, &transcriber) != DOPPIO_OK) return 1;

  report(doppio_transcribe(transcriber, &recording, NULL, &transcript));
  recording.path = arguments[2];
  if (doppio_transcribe(transcriber, &recording, &options, &transcript) != DOPPIO_OK) return 1;
  printf("%d segments\n", (int)doppio_transcript_get_info(transcript)->segment_count);
  doppio_transcript_release(transcript);

  stops = 1;
  report(doppio_transcribe(transcriber, &recording, &options, &transcript));
  doppio_transcriber_release(transcriber);
  return 0;
}
