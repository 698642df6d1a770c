# What needs no library is in every build.
doppio_component(media
  SOURCES
    audio_input.cc
    audio_recipe.cc
    heif_file.cc
    image.cc
    image_choices.cc
    image_file.cc
    image_header.cc
    image_input.cc
    image_processors.cc
    image_recipe.cc
    image_syntax.cc
    log_mel.cc
    preprocessor.cc
    resampler.cc
    resize.cc
    sound.cc
    wav.cc
  USES hub
  LINKS Eigen3::Eigen)
# Clang 14 takes its `using enum` and image_recipe.cc's for a redeclaration.
set_property(SOURCE image_processors.cc PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)

if(USE_FFMPEG AND NOT USE_OPENCV)
  message(FATAL_ERROR "USE_FFMPEG needs USE_OPENCV")
endif()

# Debian has OpenCV's CMake package only with all of its modules, so the three libraries are found by name.
if(USE_OPENCV)
  foreach(part core imgcodecs imgproc)
    find_path(opencv_${part}_INCLUDE_DIR opencv2/${part}.hpp PATH_SUFFIXES opencv4 opencv5)
    doppio_find_library(opencv_${part} opencv2/${part}.hpp NEEDED_BY USE_OPENCV)
  endforeach()
  doppio_module(opencv NOT_A_BACKEND
    SOURCES opencv/module.cc
    LINKS system::opencv_imgcodecs system::opencv_imgproc system::opencv_core)
endif()

if(USE_HEIF)
  doppio_find_library(heif libheif/heif.h NEEDED_BY USE_HEIF)
  doppio_module(heif NOT_A_BACKEND SOURCES heif/module.cc LINKS system::heif)
endif()

if(USE_FFMPEG)
  foreach(part avcodec avformat avutil swresample swscale)
    find_path(${part}_INCLUDE_DIR lib${part}/${part}.h PATH_SUFFIXES ffmpeg)
    doppio_find_library(${part} lib${part}/${part}.h NEEDED_BY USE_FFMPEG)
  endforeach()
  doppio_module(ffmpeg NOT_A_BACKEND
    SOURCES ffmpeg/audio.cc ffmpeg/decoder.cc ffmpeg/video.cc
    LINKS system::avformat system::avcodec system::swresample system::swscale system::avutil)
endif()
