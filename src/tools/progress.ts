/** Tells how far some work has come. It may be called often: it asks for the words only when they are due. */
export type Progress = (describe: () => string) => void;
