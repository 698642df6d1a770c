/* doppio's C API for detecting objects with an ONNX export of DETR, RT-DETR or YOLO. doppio.h's conventions
 * hold, and an image is as media.h has it. */
#ifndef DOPPIO_DETECT_H_
#define DOPPIO_DETECT_H_

#include <doppio/tasks.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may use one at once. */
typedef struct doppio_detector doppio_detector;

/* `options` may be NULL. */
DOPPIO_API doppio_status doppio_detector_load(const char* path, const doppio_task_options* options,
                                              doppio_detector** detector);
DOPPIO_API void doppio_detector_release(doppio_detector* detector);

/* It lives as long as the detector. */
DOPPIO_API const doppio_task_info* doppio_detector_get_info(const doppio_detector* detector);

typedef struct doppio_detection {
  uint32_t index;    /* Its class. */
  const char* label; /* "" if it has none. It lives as long as the detector. */
  double score;
  doppio_box box;
} doppio_detection;

/* Gives the objects that score at least `min_score`, the best first. They are valid until this thread's next
 * call. `options` may be NULL. */
DOPPIO_API doppio_status doppio_detect(const doppio_detector* detector, const doppio_tensor* image,
                                       double min_score, const doppio_run_options* options,
                                       const doppio_detection** detections, size_t* count);

/* A program that runs the model itself, as in batches, prepares each image with this. It lives as long as the
 * detector. */
DOPPIO_API const doppio_preprocessor* doppio_detector_get_preprocessor(const doppio_detector* detector);

/* Then this gives what doppio_detect() would, from that image's row of each of the model's outputs, in their
 * order. `height` and `width` are the image's own. */
DOPPIO_API doppio_status doppio_detector_decode(const doppio_detector* detector,
                                                const doppio_tensor* const* outputs, size_t output_count,
                                                const doppio_placement* placement, uint32_t height,
                                                uint32_t width, double min_score,
                                                const doppio_detection** detections, size_t* count);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_DETECT_H_ */
