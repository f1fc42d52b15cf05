// Why a step is slow: record what the program does, and judge the recording.

#include <gpuguard/detail/implementation.hpp>
#include <gpuguard/explain/explain.hpp>
#include <gpuguard/explain/explanation_formats.hpp>
#include <gpuguard/explain/recorder.hpp>
#include <gpuguard/explain/recording_json.hpp>
