# Writes release.cc, which names RELEASE and the contents of the files that planning_sources.txt lists.

file(READ planning_sources.txt sources)
string(STRIP "${sources}" sources)
set(hashes "${RELEASE}")
foreach(source IN LISTS sources)
  file(SHA256 "${source}" hash)
  string(APPEND hashes "${hash}")
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING "${hash}" 0 12 hash)
string(REGEX MATCH "^[^ ]+" version "${RELEASE}")
file(WRITE release.cc "namespace doppio::engine {\nconst char* release() { return \"${version}-${hash}\"; }\n}\n")
